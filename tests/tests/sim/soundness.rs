//! Safe programs that would each break a promise, but for one check.

use std::sync::mpsc;

use cuda_safe::offload::Offload;
use cuda_safe::{Attach, Context, Device, Managed, Module, nvrtc, runtime};
use cuda_sim::{Config, Machine};
use cuda_tests::{features, in_child, stall};

use crate::{on, one};

#[test]
fn a_binary_image_cannot_pass_as_text_or_with_other_field_sizes() {
    on(Config::new(), |machine, s, _| {
        let disguised = format!("\u{feff}\x7fELF\x02\x01\x01{}.version", "A".repeat(80));
        let mut narrow = [0; 64];
        narrow[..6].copy_from_slice(b"\x7fELF\x01\x01");
        narrow[0x3c] = 1;
        for image in [disguised.as_bytes(), &narrow] {
            let calls =
                machine.calls_during(|| assert!(Module::from_image(s.context(), image).is_err()));
            assert!(calls.is_empty(), "{calls:?}");
        }
    });
}

#[test]
fn a_host_function_is_not_lent_a_borrowed_slice() {
    on(Config::new().pageable_access(true), |_, s, _| {
        let mut data = [0; 4];
        let outcome = Offload::new(s).unified(true).region(|r| {
            r.stream()
                .launch_host_on(&mut r.tofrom(&mut data[..])?.device_mut()?, |data| data.fill(1))
        });
        assert!(outcome.unwrap_err().to_string().contains("plain memory"));
    });
}

#[test]
fn linked_variables_stay_in_order_when_the_primary_context_is_taken_up_again() {
    Machine::new(Config::new()).run(|| {
        runtime::set_current_device(Device::new(0).unwrap()).unwrap();
        for expected in [5, 8] {
            let ctx = Context::primary(0).unwrap();
            let (stream, counter) = (ctx.new_stream().unwrap(), features::counter(&ctx).unwrap());
            assert_eq!(stream.read_variable(&counter).unwrap(), [expected]);
            stall(&stream);
            unsafe { features::count(&stream, one()) }.unwrap();
        }
    });
}

#[test]
fn without_concurrent_access_memory_is_not_safely_taken_from_other_streams() {
    on(Config::new().concurrent_managed_access(false), |_, s, _| {
        let mut x = s.context().managed::<u8>(1).unwrap();
        for to in [Attach::Host, Attach::Stream] {
            assert!(s.attach(&mut x, to).unwrap_err().to_string().contains("attach_unchecked"));
            unsafe { s.attach_unchecked(&mut x, to) }
                .and(s.attach(&mut x, Attach::Global))
                .unwrap();
        }
    });
}

#[test]
fn borrowed_managed_memory_is_not_attached_since_it_may_be_a_part() {
    on(Config::new(), |_, s, _| {
        let whole = s.context().managed::<u8>(2).unwrap();
        let mut part = unsafe { Managed::borrow_raw(s.context(), whole.as_raw(), 1, ()) }.unwrap();
        assert!(s.attach(&mut part, Attach::Host).unwrap_err().to_string().contains("borrowed"));
    });
}

#[test]
fn a_drop_survives_a_hook_whose_panic_panics_when_dropped() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    in_child(|| {
        on(Config::new(), |machine, s, _| {
            let (event, (say, said)) = (s.context().new_event().unwrap(), mpsc::channel());
            cuda_safe::set_drop_hook(move |_| {
                std::panic::resume_unwind(say.send(()).map(|()| Box::new(Bomb)).unwrap())
            });
            let raw = event.as_raw();
            machine.fail_call_to("cuEventDestroy", 1, cuda_safe::sys::driver::CUDA_ERROR_UNKNOWN);
            drop(event);
            assert_eq!(said.try_recv(), Ok(()));
            _ = unsafe { cuda_safe::sys::driver::cuEventDestroy(raw) };
        });
    });
}

#[test]
fn an_image_of_no_bytes_is_an_error() {
    on(Config::new(), |_, s, _| {
        let program = nvrtc::Program::new("__global__ void k() {}").flag("-arch=compute_80");
        let error = program.compile_cubin(s.context().device()).unwrap_err();
        assert!(error.to_string().contains("no machine code"), "{error}");
        let error = program.flag("-dlto").compile_ptx(s.context().device()).unwrap_err();
        assert!(error.to_string().contains("no PTX"), "{error}");
    });
}

#[test]
fn an_event_of_a_capture_lasts_until_its_end_and_is_never_used_again() {
    on(Config::new(), |machine, s, _| {
        let mut x = s.zeros::<u8>(1).unwrap();
        let branch = |s: &cuda_safe::Stream| s.fork()?.fill(&mut x, 1);
        let calls = machine.calls_during(|| drop(s.context().capture(branch).unwrap()));
        let names = calls.iter().map(|call| call.function);
        let names =
            Vec::from_iter(names.filter(|name| name.contains("Event") || name.contains("End")));
        let (during, after) = names.split_at(names.len() - 3);
        let count = |name| during.iter().filter(|call| **call == name).count();
        assert_eq!([count("cuEventCreate"), count("cuEventRecord")], [3, 3]);
        assert_eq!(
            (during.last(), after),
            (Some(&"cuStreamEndCapture"), &["cuEventDestroy"; 3][..])
        );
    });
}
