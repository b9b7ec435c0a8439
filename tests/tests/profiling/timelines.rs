//! Recording real work.

use std::collections::BTreeSet;
use std::thread;

use cuda_safe::cupti::{Activity, Direction, Recorder, RecorderOptions, Timeline};
use cuda_safe::nvtx::{self, Attributes, Domain, Payload};
use cuda_safe::{Launch, Result, Stream};
use cuda_tests::{Busy, foreign, gpu, in_child, kernels, stall};

use crate::{AWKWARD, events, named};

fn record(f: impl FnOnce() -> Result<()>) -> Result<Timeline> {
    let recorder = Recorder::start(RecorderOptions::new())?;
    f()?;
    recorder.finish()
}

fn delay(stream: &Stream, milliseconds: u32) -> Result<()> {
    unsafe { kernels::delay(stream, Launch::new(1, 1), milliseconds) }
}

#[test]
#[ignore = "needs a real GPU"]
fn each_kernel_copy_and_fill_is_one_record_though_nothing_waited_for_it() -> Result<()> {
    let gpu = gpu();
    let (mut host, mut x, mut y) =
        (gpu.ctx.pinned::<f32>(512)?, gpu.a.zeros(512)?, gpu.a.zeros(512)?);
    let (graph, ()) = gpu.ctx.capture(|s| (0..7).try_for_each(|_| delay(s, 0)))?;
    gpu.b.replay(&graph).and(gpu.ctx.synchronize())?;
    let timeline = record(|| {
        stall(&gpu.a);
        for _ in 0..100 {
            gpu.a.copy(&host, &mut x).and(gpu.a.copy(&x, &mut y))?;
            let sum = foreign::one::reduce::sum_float_32;
            unsafe { sum(&gpu.b, Launch::new((1, 2), 32).shared_bytes(16), &y, &mut x)? };
            gpu.b.copy(&x, &mut host).and(gpu.b.fill(&mut y, 0.0))?;
        }
        (0..3).try_for_each(|_| gpu.b.replay(&graph))
    })?;
    let sum = "reduce::sum<float, 32>(float const*, float*)";
    let names = ["copy to device", "copy on device", "copy to host", "fill", sum, "delay"];
    let found = names.map(|name| named(&timeline, name));
    assert_eq!(found.each_ref().map(Vec::len), [100, 100, 100, 100, 100, 22], "{timeline}");
    assert_eq!((timeline.dropped(), named(&timeline, "cuLaunchKernelEx").len()), (0, 101));
    let [up, _, _, fill, sum, _] = found.map(|all| all[0]);
    assert!(up.track() != sum.track() && up.end() <= sum.start());
    assert!(matches!(
        up.activity(),
        Activity::Copy { bytes: 2048, direction: Direction::HostToDevice, .. }
    ));
    assert!(matches!(fill.activity(), Activity::Fill { bytes: 2048, .. }));
    assert!(matches!(
        sum.activity(),
        Activity::Kernel { grid: [1, 2, 1], block: [32, 1, 1], shared_bytes: 16.., .. }
    ));
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn kernels_of_a_millisecond_agree_with_events() -> Result<()> {
    let gpu = gpu();
    let marks = (0..=20).map(|_| gpu.ctx.new_event()).collect::<Result<Vec<_>>>()?;
    let timeline = record(|| {
        // So that no event waits for the host.
        let _busy = Busy::new(&gpu.a);
        gpu.a.record(&marks[0])?;
        marks[1..].iter().try_for_each(|mark| delay(&gpu.a, 1).and(gpu.a.record(mark)))
    })?;
    let (kernels, mut worst) = (named(&timeline, "delay"), 0.0_f64);
    assert_eq!(kernels.len(), 20);
    for (kernel, pair) in kernels.iter().zip(marks.windows(2)) {
        let ratio = kernel.duration().div_duration_f64(pair[1].elapsed_since(&pair[0])?);
        worst = worst.max((ratio - 1.0).abs());
    }
    println!("the worst differs by {:.2}%", 100.0 * worst);
    assert!(worst < 0.05, "{worst}");
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn annotations_and_earlier_names_are_in_each_of_several_recordings() -> Result<()> {
    static SOLVER: Domain = Domain::new("solver");
    let (gpu, step, frame) = (gpu(), SOLVER.register("step"), nvtx::register("frame"));
    let _before = SOLVER.push(&step);
    nvtx::name_thread("tester");
    gpu.a.set_name(AWKWARD);
    gpu.ctx.default_stream().set_name("gone at once");
    for payload in [Payload::Signed(-2), Payload::Unsigned(3), Payload::Float(0.5)] {
        let mut open = None;
        let timeline = record(|| {
            let _step =
                SOLVER.push(Attributes::new(&step).color(0x11_2233).category(7).payload(payload));
            let (crossing, _frame) = (nvtx::start(AWKWARD), nvtx::push(&frame));
            open = Some(SOLVER.start("open"));
            delay(&gpu.a, 1).and(gpu.a.synchronize())?;
            let elsewhere = move || {
                nvtx::mark("there");
                drop(crossing);
            };
            thread::spawn(elsewhere).join().unwrap();
            Ok(())
        })?;
        let [step, frame, crossing, open, mark, kernel] =
            ["step", "frame", AWKWARD, "open", "there", "delay"].map(|name| {
                let found = named(&timeline, name);
                assert_eq!(found.len(), 1, "{name} in {:#?}", timeline.records());
                found[0]
            });
        let look = |record: &cuda_safe::cupti::Record| match record.activity().clone() {
            Activity::Annotation { domain, color, category, payload, .. } => {
                (domain, color, category, payload)
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(look(step), (Some("solver".into()), Some(0x11_2233), 7, Some(payload)));
        assert_eq!(look(frame), (None, None, 0, None));
        assert!(step.start() < kernel.start() && kernel.end() < mark.start());
        assert!(
            mark.end() <= crossing.end() && crossing.end() < step.end() && step.end() < open.end()
        );
        assert!(crossing.track() == step.track() && mark.track() != step.track());
        assert_eq!([step, kernel].map(|r| timeline.track_name(r.track())), ["tester", AWKWARD]);
        let rows = events(&timeline).into_iter().filter(|event| event["name"] == "thread_name");
        assert!(rows.map(|row| row["args"]["name"].clone()).any(|name| name == AWKWARD));
        assert!(!nvtx::has_tool());
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn many_threads_and_contexts_lose_nothing_and_a_full_log_counts_its_losses() -> Result<()> {
    let gpu = gpu();
    let own = gpu.ctx.device().new_context()?;
    let streams =
        (0..8).map(|n| [&gpu.ctx, &own][n % 2].new_stream()).collect::<Result<Vec<_>>>()?;
    let small = Recorder::start(RecorderOptions::new().calls(false).max_bytes(100_000))?;
    let timeline = record(|| {
        thread::scope(|scope| {
            for stream in &streams {
                scope.spawn(|| (0..5000).for_each(|_| delay(stream, 0).unwrap()));
            }
        });
        delay(&streams[1], 100)
    })?;
    let (small, kernels) = (small.finish()?, named(&timeline, "delay"));
    assert_eq!((kernels.len(), timeline.dropped()), (40_001, 0));
    assert_eq!(BTreeSet::from_iter(kernels.iter().map(|kernel| kernel.track())).len(), 8);
    assert_eq!(small.records().len() as u64 + small.dropped(), 40_001);
    assert!((500..1500).contains(&small.records().len()));
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn what_came_before_a_fault_is_kept() {
    in_child(|| {
        let gpu = gpu();
        cuda_safe::set_drop_hook(|_| {});
        let timeline = record(|| {
            let _range = nvtx::push("doomed");
            delay(&gpu.a, 1).and(gpu.a.synchronize())?;
            unsafe { kernels::delayed_trap(&gpu.a, Launch::new(1, 1), 1) }
        });
        let timeline = timeline.unwrap();
        let kernels = named(&timeline, "delay").len() + named(&timeline, "delayed_trap").len();
        println!("{timeline}");
        assert_eq!(
            (named(&timeline, "doomed").len(), named(&timeline, "cuLaunchKernelEx").len()),
            (1, 2)
        );
        assert_eq!(kernels as u64 + timeline.dropped(), 2);
        assert!(gpu.a.synchronize().unwrap_err().is_fatal());
    });
}
