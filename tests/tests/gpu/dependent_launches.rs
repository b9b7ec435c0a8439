//! Kernels that start before the kernel ahead of them has ended.

use cuda_safe::nvrtc::Program;
use cuda_safe::{Buffer, Module, Result, Stream};
use cuda_tests::{STALL_MS, hopper, on_hopper};

use crate::one;

/// The result of one `relay`, and the times at which it started and ended.
struct Link {
    value: Buffer<i32>,
    times: Buffer<u64>,
}

impl Link {
    fn new(s: &Stream) -> Self {
        Self { value: s.zeros(1).unwrap(), times: s.zeros(2).unwrap() }
    }

    fn follow(&mut self, s: &Stream, ahead: &Buffer<i32>, milliseconds: u32) -> Result<()> {
        let launch = one().dependent();
        unsafe { hopper::relay(s, launch, ahead, &mut self.value, milliseconds, &mut self.times) }
    }

    /// The simulator runs one kernel at a time.
    #[track_caller]
    fn assert_overlaps(&self, ahead: &Self, s: &Stream) {
        let [own, ahead] = [self, ahead].map(|link| s.download(&link.times).unwrap());
        assert!(ahead[1] <= own[1] && (cuda_sim::is_installed() || own[0] < ahead[1]));
    }
}

#[test]
fn a_kernel_starts_early_even_if_its_buffers_are_often_used_by_other_streams() {
    on_hopper(|a, b| {
        let (start, [mut first, mut second]) = (a.upload(&[5])?, [a, a].map(Link::new));
        for _ in 0..4 {
            first.follow(a, &start, STALL_MS)?;
            second.follow(a, &first.value, 0)?;
            assert_eq!((b.download(&first.value)?, b.download(&second.value)?), (vec![6], vec![7]));
            second.assert_overlaps(&first, b);
        }
        Ok(())
    });
}

#[test]
fn a_captured_kernel_starts_early_too() {
    on_hopper(|a, b| {
        let (start, [mut first, mut second]) = (a.upload(&[5])?, [a, a].map(Link::new));
        let (graph, ()) = a.capture(|s| {
            first.follow(s, &start, STALL_MS)?;
            second.follow(s, &first.value, 0)
        })?;
        b.replay(&graph)?;
        assert_eq!(a.download(&second.value)?, [7]);
        second.assert_overlaps(&first, a);
        Ok(())
    });
}

#[test]
fn work_on_another_stream_or_branch_is_waited_for_in_full() {
    on_hopper(|a, b| {
        for captured in [false, true] {
            let (start, [mut first, mut second]) = (a.upload(&[5])?, [a, a].map(Link::new));
            let mut both = |a: &Stream, b: &Stream| {
                first.follow(a, &start, STALL_MS)?;
                second.follow(b, &first.value, 0)
            };
            match captured {
                true => a.replay(&a.capture(|s| both(s, &s.fork()?))?.0)?,
                false => both(a, b)?,
            }
            assert_eq!(a.download(&second.value)?, [7]);
            assert!(a.download(&first.times)?[1] <= a.download(&second.times)?[0]);
        }
        Ok(())
    });
}

#[test]
fn a_buffer_is_not_reused_while_the_kernel_ahead_still_writes_it() {
    on_hopper(|a, b| {
        let (start, [mut slow, mut quick]) = (a.upload(&[5])?, [a, a].map(Link::new));
        slow.follow(a, &start, STALL_MS)?;
        quick.follow(a, &start, 0)?;
        drop(slow);
        let fresh = [a, b].map(|s| s.zeros::<i32>(1).unwrap());
        a.synchronize()?;
        assert!(fresh.iter().all(|buffer| b.download(buffer).unwrap() == [0]));
        Ok(())
    });
}

#[test]
fn a_kernel_from_nvrtc_can_be_dependent() {
    on_hopper(|a, _| {
        let source = Program::new(include_str!("../../kernels/hopper.cu"));
        let module =
            Module::from_image(a.context(), source.compile_ptx(a.context().device())?.as_bytes())?;
        let relay = module.kernel::<(*const i32, *mut i32, u32, *mut u64)>("relay")?;
        let (start, [mut first, mut second]) = (a.upload(&[5])?, [a, a].map(Link::new));
        unsafe {
            relay.launch(a, one(), (&start, &mut first.value, STALL_MS, &mut first.times))?;
            relay.launch(
                a,
                one().dependent(),
                (&first.value, &mut second.value, 0, &mut second.times),
            )?;
        }
        assert_eq!(a.download(&second.value)?, [7]);
        second.assert_overlaps(&first, a);
        Ok(())
    });
}

#[test]
fn code_for_an_older_architecture_is_refused_since_it_cannot_wait() {
    on_hopper(|a, _| {
        let ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.entry old() { ret; }";
        let old = Module::from_ptx(a.context(), ptx)?.kernel::<()>("old")?;
        let error = unsafe { old.launch(a, one().dependent(), ()) }.unwrap_err();
        assert_eq!(error.kind(), cuda_safe::ErrorKind::Unsupported);
        assert!(error.to_string().contains("code for sm_75"), "{error}");
        Ok(())
    });
}
