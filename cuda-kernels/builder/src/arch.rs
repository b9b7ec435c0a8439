//! Which architectures to compile for.

/// Jetson's chips. Each runs only machine code that was made for it, and not that of its major version.
const TEGRA: [u32; 3] = [87, 101, 110];

/// One architecture, and the forms to embed for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arch {
    number: u32,
    /// `a` or `f`, for code that is tied to one chip or one family.
    suffix: String,
    machine_code: bool,
    ptx: bool,
}

impl Arch {
    /// As in `compute_90a`.
    pub(crate) fn virtual_name(&self) -> String {
        format!("compute_{}{}", self.number, self.suffix)
    }

    /// The flag that has nvcc make PTX for it, and no machine code.
    pub(crate) fn ptx_flag(&self) -> String {
        format!("-gencode=arch={0},code={0}", self.virtual_name())
    }

    /// As in `sm_90a`.
    pub(crate) fn real_name(&self) -> String {
        format!("sm_{}{}", self.number, self.suffix)
    }

    pub(crate) fn flags(&self) -> impl Iterator<Item = String> {
        [(self.machine_code, "sm"), (self.ptx, "compute")].into_iter().filter(|form| form.0).map(
            |(_, form)| {
                format!(
                    "-gencode=arch={},code={form}_{}{}",
                    self.virtual_name(),
                    self.number,
                    self.suffix
                )
            },
        )
    }
}

/// Reads `CUDAARCHS` against the output of `nvcc --list-gpu-code`. The oldest comes first, and
/// those before `oldest` are left out.
///
/// `native` lists this machine's GPUs, and is called only if they are asked for. The default has
/// PTX for the oldest too, which any GPU can run, and code for Jetson if the target `is_arm`.
pub(crate) fn choose(
    wanted: &str,
    listing: &str,
    oldest: u32,
    is_arm: bool,
    native: impl Fn() -> Result<String, String>,
) -> Result<Vec<Arch>, String> {
    if wanted.len() > 1024 {
        return Err("CUDAARCHS has more than 1024 bytes".into());
    }
    let mut offered: Vec<u32> = listing
        .split_whitespace()
        .filter_map(|code| code.strip_prefix("sm_")?.parse().ok())
        .collect();
    offered.sort_unstable();
    let newest_with_ptx = |numbers: &[u32]| -> Vec<Arch> {
        let arch = |number: &u32| Arch {
            number: *number,
            suffix: String::new(),
            machine_code: true,
            ptx: Some(number) == numbers.last(),
        };
        numbers.iter().map(arch).collect()
    };
    let mut majors = offered.clone();
    majors.retain(|number| *number >= oldest);
    majors.dedup_by_key(|number| *number / 10);

    let wanted = if wanted.contains("native") {
        wanted.replace("native", native()?.trim())
    } else {
        wanted.into()
    };
    let mut chosen = Vec::new();
    for word in wanted.split([';', ',', ' ']).filter(|word| !word.is_empty()) {
        match word {
            "all" => chosen.extend(newest_with_ptx(&offered)),
            "all-major" => chosen.extend(newest_with_ptx(&majors)),
            _ => chosen.push(
                parse(word).filter(|arch| offered.contains(&arch.number)).ok_or_else(|| {
                    let offered: Vec<String> = offered.iter().map(u32::to_string).collect();
                    format!("CUDAARCHS names `{word}`, but this nvcc offers {}", offered.join(", "))
                })?,
            ),
        }
    }
    if chosen.is_empty() {
        let mut numbers = offered.clone();
        numbers.retain(|n| majors.contains(n) || (is_arm && *n >= oldest && TEGRA.contains(n)));
        chosen = newest_with_ptx(&numbers);
        chosen.iter_mut().take(1).for_each(|first| first.ptx = true);
    }
    chosen.retain(|arch| arch.number >= oldest);
    if chosen.is_empty() {
        return Err(format!(
            "the kernels need sm_{oldest} or newer, but CUDAARCHS is `{wanted}` and nvcc offers {offered:?}"
        ));
    }
    chosen.sort();
    chosen.dedup();
    Ok(chosen)
}

fn parse(word: &str) -> Option<Arch> {
    let word = word.strip_suffix("+PTX").unwrap_or(word);
    let (name, machine_code, ptx) = match word.split_once('-') {
        None => {
            word.strip_prefix("compute_").map_or((word, true, true), |name| (name, false, true))
        }
        Some((name, "real")) => (name, true, false),
        Some((name, "virtual")) => (name, false, true),
        Some(_) => return None,
    };
    let name =
        name.strip_prefix("sm_").or(name.strip_prefix("sm")).unwrap_or(name).replacen('.', "", 1);
    let digits = name.strip_suffix(['a', 'f']).unwrap_or(&name);
    Some(Arch {
        number: digits.parse().ok()?,
        suffix: name[digits.len()..].into(),
        machine_code,
        ptx,
    })
}

#[cfg(test)]
mod tests {
    fn codes(wanted: &str) -> Result<String, String> {
        codes_from(0, false, wanted)
    }

    fn codes_from(oldest: u32, is_arm: bool, wanted: &str) -> Result<String, String> {
        let listing = "sm_75\nsm_80\nsm_86\nsm_87\nsm_90\nsm_100\nsm_121\nsm_120\n";
        let chosen = super::choose(wanted, listing, oldest, is_arm, || Ok("90,80\n".into()))?;
        let flags: Vec<String> = chosen.iter().flat_map(super::Arch::flags).collect();
        Ok(flags.iter().map(|flag| flag.rsplit('=').next().unwrap()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_default_is_each_major_architecture_and_ptx_for_the_oldest_and_the_newest() {
        assert_eq!(codes("").unwrap(), "sm_75 compute_75 sm_80 sm_90 sm_100 sm_120 compute_120");
    }

    #[test]
    fn on_arm_the_default_has_jetson_too() {
        assert_eq!(
            codes_from(80, true, "").unwrap(),
            "sm_80 compute_80 sm_87 sm_90 sm_100 sm_120 compute_120"
        );
        assert!(!codes_from(90, true, "").unwrap().contains("87"));
    }

    #[test]
    fn the_usual_spellings_are_understood() {
        for wanted in ["80;90", "90,80", "sm_80 9.0", "8.0;;90;90", "8.0+PTX sm90", "native"] {
            assert_eq!(codes(wanted).unwrap(), "sm_80 compute_80 sm_90 compute_90");
        }
        assert_eq!(codes("90a-real;75-virtual").unwrap(), "compute_75 sm_90a");
        assert_eq!(codes("compute_90").unwrap(), "compute_90");
    }

    #[test]
    fn those_that_are_too_old_for_the_kernels_are_left_out() {
        assert_eq!(
            codes_from(86, false, "").unwrap(),
            "sm_86 compute_86 sm_90 sm_100 sm_120 compute_120"
        );
        assert_eq!(codes_from(86, false, "80;90-real").unwrap(), "sm_90");
        assert!(codes_from(86, false, "80").unwrap_err().contains("need sm_86 or newer"));
    }

    /// `CUDA_TESTS_FUZZ_SECONDS` makes it go on for that long.
    #[test]
    fn any_list_gives_offered_architectures_or_an_error() {
        let pieces =
            "75 80 9 .0 121 sm_ a f -real -virtual - ; , native all -major + é \0 4294967296";
        let pieces = Vec::from_iter(pieces.split(' ').chain([" "]));
        let seconds =
            std::env::var("CUDA_TESTS_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
        let (began, mut random) = (std::time::Instant::now(), fastrand::Rng::with_seed(seconds));
        let mut outcomes = [0_u64; 2];
        while outcomes[0] < 20_000 || began.elapsed().as_secs() < seconds {
            let wanted: String =
                (0..random.usize(..9)).map(|_| *random.choice(&pieces).unwrap()).collect();
            let outcome = codes(&wanted);
            outcomes[usize::from(outcome.is_ok())] += 1;
            for code in outcome.iter().flat_map(|codes| codes.split(' ')) {
                let number = code.rsplit('_').next().unwrap().trim_end_matches(['a', 'f']);
                assert!(
                    ["75", "80", "86", "87", "90", "100", "120", "121"].contains(&number),
                    "{wanted:?}"
                );
            }
        }
        println!("refused and taken: {outcomes:?}");
        assert!(outcomes[1] > 1000 && codes(&"80;".repeat(342)).unwrap_err().contains("1024"));
    }

    #[test]
    fn anything_else_lists_what_nvcc_offers() {
        for wanted in ["52", "hopper", "90-fast", "9é", "-"] {
            assert!(codes(wanted).unwrap_err().ends_with("75, 80, 86, 87, 90, 100, 120, 121"));
        }
    }
}
