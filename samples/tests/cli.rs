//! Runs the `cuda-samples` program as a user would.

use std::env;
use std::process::Command;

/// A bundle names its own copy of the program.
fn samples() -> Command {
    Command::new(env::var_os("CUDA_SAMPLES").unwrap_or(env!("CARGO_BIN_EXE_cuda-samples").into()))
}

fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says(command: &mut Command, succeeds: bool, parts: &[&str]) {
    let (succeeded, text) = run(command);
    assert!(succeeded == succeeds && parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn the_list_names_every_sample() {
    let names =
        ["runtime-api", "driver-api", "async-api", "device-query", "bandwidth", "checksum [FILE]"];
    assert_says(samples().arg("--list"), true, &names);
}

#[test]
fn wrong_names_and_arguments_are_explained() {
    assert_says(samples().arg("nope"), false, &["no sample `nope`", "driver-api"]);
    assert_says(samples().args(["bandwidth", "x"]), false, &["Too many arguments"]);
    assert_says(samples().args(["image", "x"]), false, &["Too few", "image [IN.png OUT.png]"]);
}

#[test]
fn a_missing_gpu_is_one_sentence_and_a_failure_if_one_is_required() {
    let (succeeded, text) = run(samples().arg("--require-gpu").env("CUDA_VISIBLE_DEVICES", ""));
    assert!(!succeeded && text.starts_with("A GPU is required, but "), "{text}");
    assert_eq!(text.lines().count(), 1);
}

#[test]
fn without_a_gpu_every_sample_runs_on_the_simulator_and_shows_no_timing() {
    let (succeeded, text) = run(samples().env("CUDA_VISIBLE_DEVICES", ""));
    let first = text.lines().next().unwrap();
    assert!(
        first.starts_with("Since ") && first.contains("driver") && first.contains("simulator"),
        "{text}"
    );
    assert!(succeeded && text.ends_with("24 passed, 0 failed, 7 skipped\n"), "{text}");
    assert!(["GB/s", "time on", "µs"].iter().all(|timing| !text.contains(timing)), "{text}");
}

#[test]
fn the_simulator_can_be_forced() {
    assert_says(
        samples().args(["--sim", "driver-api"]),
        true,
        &["As asked", "Simulated GPU", "1 passed"],
    );
    assert_says(samples().args(["--sim", "--require-gpu"]), false, &["cannot be used with"]);
}

#[test]
fn the_small_samples_print_their_values() {
    let counted = |from: i32| (from..from + 16).map(|n| format!(" {n}")).collect::<String>() + "\n";
    let closing = "1 passed, 0 failed, 0 skipped\n";
    assert_says(samples().arg("runtime-api"), true, &[&counted(0), &counted(1), closing]);
    assert_says(samples().arg("driver-api"), true, &["devices: ", &counted(5), closing]);
}

#[test]
fn a_skip_gives_its_reason() {
    let parts = ["skipped: CUDA_LAUNCH_BLOCKING", "0 passed, 0 failed, 1 skipped"];
    assert_says(samples().arg("async-api").env("CUDA_LAUNCH_BLOCKING", "1"), true, &parts);
}

#[test]
fn checksum_takes_files_of_any_size_and_reports_unreadable_ones() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("some data");
    let parts = ["cannot read", "some data", "0 passed, 1 failed"];
    assert_says(samples().arg("checksum").arg(&file), false, &parts);
    assert_says(samples().arg("checksum").arg(folder.path()), false, &["cannot read"]);
    for len in [0_u64, 1, (32 << 20) + 5] {
        std::fs::write(&file, vec![3; len as usize]).unwrap();
        let expected = format!("{len} bytes\nGPU: {:016x}", 3 * len * (len + 1) / 2);
        assert_says(samples().arg("checksum").arg(&file), true, &[&expected]);
    }
}

#[test]
fn offload_writes_its_picture_where_it_is_told_or_says_why_not() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a plate.png");
    assert_says(samples().arg("offload").arg(&file), true, &["equal to the CPU's", "a plate.png"]);
    let picture = std::io::Cursor::new(std::fs::read(&file).unwrap());
    let mut reader = png::Decoder::new(picture).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let row = reader.next_frame(&mut pixels).unwrap().line_size;
    // The top is hot in the middle, and the bottom cold.
    assert!(pixels[row / 2] > 200 && pixels[pixels.len() - row / 2] < 50);
    assert_says(samples().arg("offload").arg(folder.path()), false, &["cannot write"]);
}

#[test]
fn image_takes_every_kind_of_png_and_explains_a_bad_one() {
    use png::{BitDepth::*, ColorType::*};
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = ["in.png", "out.png"].map(|name| folder.path().join(name));
    let image = |succeeds: bool, parts: &[&str]| {
        assert_says(samples().arg("image").args([&from, &to]), succeeds, parts)
    };
    image(false, &["cannot read", "in.png"]);

    // Each is one colour, given as the bytes that repeat along a row, and then as the result has it.
    let kinds: [(_, _, &[u8], &[u8]); 6] = [
        (Grayscale, One, &[0xff], &[255; 4]),
        (GrayscaleAlpha, Eight, &[90, 128], &[90, 90, 90, 128]),
        (Indexed, Two, &[0b0101_0101], &[4, 5, 6, 255]),
        (Rgb, Eight, &[1, 2, 3], &[1, 2, 3, 255]),
        (Grayscale, Sixteen, &[1, 2], &[1, 2, 1, 2, 1, 2, 255, 255]),
        (Rgba, Sixteen, &[1, 2, 3, 4, 5, 6, 200, 8], &[1, 2, 3, 4, 5, 6, 200, 8]),
    ];
    for (colour, depth, unit, expected) in kinds {
        for (width, height) in [(1, 1), (13_usize, 11)] {
            let mut encoder =
                png::Encoder::new(std::fs::File::create(&from).unwrap(), width as u32, height);
            encoder.set_color(colour);
            encoder.set_depth(depth);
            if colour == Indexed {
                encoder.set_palette(&[1, 2, 3, 4, 5, 6]);
            }
            let len = (width * colour.samples() * depth as usize).div_ceil(8) * height as usize;
            let data: Vec<u8> = unit.iter().copied().cycle().take(len).collect();
            encoder.write_header().unwrap().write_image_data(&data).unwrap();
            image(true, &[&format!("{width} by {height}, turned")]);

            let mut reader = png::Decoder::new(std::io::Cursor::new(std::fs::read(&to).unwrap()))
                .read_info()
                .unwrap();
            let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
            let frame = reader.next_frame(&mut bytes).unwrap();
            let centre = frame.height as usize / 2 * frame.line_size
                + frame.width as usize / 2 * expected.len();
            // A single pixel is spread thin, and keeps only its colour.
            let len = if width == 1 { expected.len() / 4 * 3 } else { expected.len() };
            assert_eq!(bytes[centre..][..len], expected[..len], "{colour:?} of {depth:?}");
        }
    }

    let (good, written) = (std::fs::read(&from).unwrap(), std::fs::read(&to).unwrap());
    assert_says(samples().arg("image").args([&from, folder.path()]), false, &["cannot write"]);
    for bad in [&good[..good.len() / 2], b"not a picture"] {
        std::fs::write(&from, bad).unwrap();
        image(false, &["cannot read"]);
    }
    assert_eq!(std::fs::read(&to).unwrap(), written);
}

#[test]
fn a_trace_needs_a_name_and_a_gpu_and_otherwise_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.json");
    assert_says(samples().arg("--trace").arg(&file), false, &["<NAME>"]);
    assert_says(
        samples().arg("--trace").arg(&file).args(["--sim", "graph"]),
        false,
        &["cannot be"],
    );
    let mut hidden = samples();
    hidden.arg("--trace").arg(&file).arg("graph").env("CUDA_VISIBLE_DEVICES", "");
    assert_says(&mut hidden, false, &["A GPU is required"]);
    assert!(!file.exists());
}

#[test]
#[ignore = "needs a real GPU"]
fn the_trace_of_overlap_has_all_its_work_and_shows_copies_beside_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a trace.json");
    let parts = ["48", "copy to device", "scramble", "1 passed"];
    assert_says(samples().arg("--trace").arg(&file).arg("overlap"), true, &parts);
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let spans = |name: &str| -> Vec<(f64, f64)> {
        let events = json["traceEvents"].as_array().unwrap().iter();
        let named = events.filter(|event| event["name"].as_str().unwrap().starts_with(name));
        let times = named.map(|event| ["ts", "dur"].map(|key| event[key].as_f64().unwrap()));
        times.map(|[start, length]| (start, start + length)).collect()
    };
    let [kernels, ups, downs] = ["scramble", "copy to device", "copy to host"].map(spans);
    assert_eq!([kernels.len(), ups.len(), downs.len(), spans("fill").len()], [48, 48, 48, 9]);
    let beside = |kernels: &[(f64, f64)], copies: &[(f64, f64)]| {
        let meets = |kernel: &&(f64, f64)| copies.iter().any(|c| c.0 < kernel.1 && kernel.0 < c.1);
        kernels.iter().filter(meets).count()
    };
    assert_eq!([beside(&kernels[..32], &ups), beside(&kernels[..32], &downs)], [0, 0]);
    assert!(beside(&kernels[32..], &ups) >= 8 && beside(&kernels[32..], &downs) >= 8);

    assert_says(samples().arg("--trace").arg(&file).arg("trace"), true, &["1 passed"]);
    assert_says(samples().arg("--trace").arg(folder.path()).arg("graph"), false, &["cannot write"]);
}
