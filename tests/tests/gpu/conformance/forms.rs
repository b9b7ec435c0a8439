//! Turns forms.txt into kernels and their inputs.

use fastrand::Rng;

use super::Numbers;

pub(super) const THREADS: usize = 1024;
pub(super) const BLOCK: usize = 128;
/// Words for each thread: its results, and then its own memory.
pub(super) const OUTPUTS: usize = 8;

pub(super) struct Form {
    pub(super) code: String,
    /// The types of its last instruction's result and operands.
    result: String,
    operand: String,
    bound: Option<f64>,
}

fn expand(text: &str) -> Vec<String> {
    let Some((before, rest)) = text.split_once('{') else {
        return vec![spell_out(text.replace('`', ", ").replace('<', "{").replace('>', "}"))];
    };
    let (choices, after) = rest.split_once('}').unwrap();
    choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

/// Replaces the words that start with a dollar sign.
fn spell_out(mut text: String) -> String {
    for (matrix, count) in "ABC".chars().flat_map(|matrix| [2, 4, 8].map(|count| (matrix, count))) {
        let registers = Vec::from_iter((0..count).map(|index| format!("%{matrix}{index}")));
        text = text.replace(&format!("${matrix}{count}"), &format!("{{{}}}", registers.join(", ")));
    }
    let wait = "mov.b32 %er, 0; AGAIN: mbarrier.test_wait.parity.shared.b64 %dp, [%lock], 0; \
        add.u32 %er, %er, 1; setp.lt.and.u32 %ep, %er, 1000000, !%dp; @%ep bra AGAIN;";
    let zero: String = (0..8).map(|index| format!("mov.b32 %C{index}, 0; ")).collect();
    text.replace("$WAIT", wait).replace("$ZERO ", &zero)
}

/// Gives a form the shared memory and the registers that forms.txt describes, if it uses them.
fn with_board(code: &str) -> String {
    if !["%row", "%board", "%lock"].iter().any(|name| code.contains(name)) {
        return code.into();
    }
    let start = |index| {
        format!("add.u32 %C{index}, %thread, {index}; cvt.rn.f32.u32 %C{index}, %C{index};")
    };
    let start: String = (0..4).map(start).collect();
    format!(
        ".reg .b32 %A<8>, %B<8>, %C<8>, %row, %board, %lock;
        .shared .align 128 .b32 boards[{}];
        .shared .align 8 .b64 locks[{BLOCK}];
        mov.u32 %board, boards; mad.lo.u32 %row, %thread, 32, %board;
        shr.u32 %lock, %thread, 5; mad.lo.u32 %board, %lock, 1024, %board;
        mov.u32 %lock, locks; mad.lo.u32 %lock, %thread, 8, %lock; {start}
        st.shared.v2.b64 [%row], {{%ad, %bd}}; st.shared.v2.b64 [%row+16], {{%cd, %ed}}; bar.warp.sync -1;
        {code}
        bar.warp.sync -1; ld.shared.v2.b64 {{%ad, %bd}}, [%row]; ld.shared.v2.b64 {{%cd, %ed}}, [%row+16];
        st.global.v2.b64 [%mine], {{%ad, %bd}}; st.global.v2.b64 [%mine+16], {{%cd, %ed}};",
        8 * BLOCK
    )
}

fn bits(ty: &str) -> Option<u32> {
    match ty {
        "pred" => Some(1),
        "f16x2" | "bf16x2" => Some(32),
        _ => ty.strip_prefix(['b', 'u', 's', 'f'])?.trim_start_matches('f').parse().ok(),
    }
}

impl Form {
    fn new(line: &str) -> Self {
        let (line, bound) =
            line.split_once(" ~").map_or((line, None), |(line, n)| (line, n.parse().ok()));
        let last = line.trim_end_matches([';', '}']).rsplit("; ").next().unwrap();
        let (instruction, letters) = last.split_once(' ').unwrap_or((last, ""));
        let types: Vec<&str> = instruction.split('.').filter(|part| bits(part).is_some()).collect();
        let [first, last] = [types.first(), types.last()].map(|ty| *ty.unwrap_or(&"b32"));
        let register = |(letter, name): (char, char)| {
            let [first, last] = [first, last].map(|ty| bits(ty).unwrap());
            let size = [('T', last), ('F', first), ('W', 2 * last), ('r', 32), ('p', 1)];
            let ending = match size.iter().find(|(known, _)| *known == letter).unwrap().1 {
                1 => 'p',
                8 | 16 => 'h',
                32 => 'r',
                _ => 'd',
            };
            format!("%{name}{ending}")
        };
        let code = if line.contains(';') {
            line.into()
        } else {
            let operands: Vec<String> =
                letters.chars().zip("dabce".chars()).map(register).collect();
            format!("{instruction} {};", operands.join(", "))
        };
        Self {
            code,
            result: first.into(),
            operand: last.into(),
            bound: bound.map(|n: i32| 2_f64.powi(-n)),
        }
    }

    pub(super) fn numbers(&self) -> Numbers {
        Numbers { ty: self.result.clone(), bound: self.bound.unwrap_or(0.0) }
    }

    /// Four words for each thread, with many of the values at which instructions change their rule.
    pub(super) fn inputs(&self, rng: &mut Rng) -> Vec<u64> {
        let (ty, moderate) = (self.operand.trim_end_matches("x2"), self.bound.is_some());
        let mut word = || match Numbers::format(ty) {
            Some((16, fraction)) => {
                (0..4).fold(0, |word, _| word << 16 | float(rng, 16, fraction, moderate))
            }
            Some((width, fraction)) => float(rng, width, fraction, moderate),
            None => match rng.u8(..5) {
                0 => rng.u64(..70),
                1 => rng.i64(-3..=3) as u64,
                2 => (1_u64 << [7, 8, 15, 16, 24, 31, 32, 63][rng.usize(..8)])
                    .wrapping_add_signed(rng.i64(-1..=1)),
                3 => rng.u64(..) >> rng.u32(..64),
                _ => rng.u64(..),
            },
        };
        (0..4 * THREADS).map(|_| word()).collect()
    }
}

fn float(rng: &mut Rng, width: u32, fraction: u32, moderate: bool) -> u64 {
    let (top, full) = ((1 << (width - 1 - fraction)) - 1, (1_u64 << fraction) - 1);
    let one: u64 = top / 2;
    if moderate {
        return rng.u64(one - 3..=one + 1) << fraction | rng.u64(..=full);
    }
    let exponent = match rng.u8(..8) {
        0 => [0, 0, 1, top - 1, top][rng.usize(..5)],
        1 => rng.u64(..=top),
        2 => rng.u64(one..(one + 66).min(top)),
        3 => rng.u64(one.saturating_sub(27)..one),
        _ => rng.u64(one - 2..=one + 2),
    };
    let digits = [0, full, rng.u64(..8) << (fraction - 3), rng.u64(..=full), rng.u64(..=full)]
        [rng.usize(..5)];
    u64::from(rng.bool()) << (width - 1) | exponent << fraction | digits
}

/// The forms that `sm_{architecture}` has.
pub(super) fn all(architecture: u32) -> Vec<Form> {
    let lines =
        include_str!("forms.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let needs = |line: &str| {
        line.strip_prefix("[sm_").map(|n| n.trim_end_matches(']').parse::<u32>().unwrap())
    };
    let usable = lines.take_while(|line| needs(line).is_none_or(|needed| needed <= architecture));
    usable
        .filter(|line| needs(line).is_none())
        .flat_map(expand)
        .map(|line| Form::new(&line))
        .collect()
}

/// One module, in which form `i` is the kernel `form_i`.
pub(super) fn ptx(forms: &[Form], architecture: u32) -> String {
    let target = [90, 80, 75].into_iter().find(|target| *target <= architecture).unwrap();
    let mut text = format!(
        ".version 8.4\n.target sm_{target}\n.address_size 64
        .const .align 8 .b16 table[4] = {{1, -2, 3, 4}};
        .func (.param .b32 y) triple(.param .b32 x) {{
            .reg .b32 %v; ld.param.b32 %v, [x]; mul.lo.u32 %v, %v, 3; st.param.b32 [y], %v; ret;
        }}\n"
    );
    let load = |(name, offset): (char, usize)| {
        format!(
            "ld.global.b64 %{name}d, [%own+{offset}]; cvt.u32.u64 %{name}r, %{name}d; cvt.u16.u64 %{name}h, %{name}d;
            and.b32 %slot, %{name}r, 1; setp.ne.b32 %{name}p, %slot, 0;\n"
        )
    };
    let loads: String = "abce".chars().zip((0..).step_by(8)).map(load).collect();
    for (index, Form { code, .. }) in forms.iter().enumerate() {
        let code = with_board(code);
        text += &format!(
            ".visible .entry form_{index}(.param .u64 inputs, .param .u64 outputs) {{
            .reg .b16 %ah, %bh, %ch, %eh, %dh;
            .reg .b32 %ar, %br, %cr, %er, %dr, %thread, %slot;
            .reg .b64 %ad, %bd, %cd, %ed, %dd, %inputs, %own, %results, %mine;
            .reg .pred %ap, %bp, %cp, %ep, %dp, %dq, %first;
            .shared .align 512 .b32 tile[{BLOCK}];
            .local .align 8 .b8 spare[16];
            mov.u32 %thread, %tid.x; mov.u32 %slot, %ctaid.x; mad.lo.u32 %slot, %slot, {BLOCK}, %thread;
            ld.param.u64 %inputs, [inputs]; mad.wide.u32 %own, %slot, 32, %inputs;
            ld.param.u64 %results, [outputs]; mad.wide.u32 %results, %slot, {stride}, %results;
            add.u64 %mine, %results, 32;
            {loads}
            mov.u32 %slot, tile; mad.lo.u32 %slot, %thread, 4, %slot; setp.lt.u32 %first, %thread, 32;
            mov.b16 %dh, 0; mov.b32 %dr, 0; mov.b64 %dd, 0; mov.pred %dp, 0; mov.pred %dq, 0;
            {code}
            END:
            st.global.b16 [%results], %dh; st.global.b32 [%results+8], %dr; st.global.b64 [%results+16], %dd;
            @%dp st.global.b8 [%results+24], 1; @%dq st.global.b8 [%results+25], 1;
            }}\n",
            stride = 8 * OUTPUTS,
        );
    }
    text
}
