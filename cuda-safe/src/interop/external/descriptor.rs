//! Handing a descriptor to the driver.
//!
//! The driver owns it after a successful import. After a failure some imports have closed it and
//! some have not. So the driver gets a duplicate, and we look at what has become of that.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use crate::context::Context;
use crate::error::{Error, Refused, Result, report};
use crate::raw::{Mutex, lock, rank};

/// New descriptors take the lowest free number. One this far above it is not given out again in
/// the moment between the driver's closing it and our look.
const MARGIN: RawFd = 256;

/// Lets go of the descriptor exactly when `import`, which runs in `ctx`, has succeeded.
#[track_caller]
pub(super) fn consume<R>(
    ctx: &Context,
    descriptor: OwnedFd,
    import: impl FnOnce(RawFd) -> Result<R>,
) -> Result<R, Refused<OwnedFd>> {
    static ONE_AT_A_TIME: Mutex<rank::Import, ()> = Mutex::new(());
    let mut imported = None;
    let outcome = ctx.scope(|| {
        let _alone = lock(&ONE_AT_A_TIME);
        let copy = duplicate(&descriptor)
            .map_err(|why| Error::io(format_args!("duplicate the descriptor"), why))?;
        import(copy).map(|new| imported = Some(new)).inspect_err(|_| {
            if identity(copy).is_some_and(|file| identity(descriptor.as_raw_fd()) == Some(file)) {
                // SAFETY: it is still the duplicate, which the driver has not taken.
                unsafe { libc::close(copy) };
            }
        })
    });
    match imported {
        Some(new) => {
            report(outcome);
            Ok(new)
        }
        None => Err(Refused::new(outcome.expect_err("nothing was imported"), descriptor)),
    }
}

fn duplicate(descriptor: &OwnedFd) -> io::Result<RawFd> {
    let lowest = descriptor.try_clone()?.as_raw_fd().saturating_add(MARGIN);
    // SAFETY: the descriptor is open, and this makes a new one.
    match unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) } {
        -1 => Err(io::Error::from_raw_os_error(libc::EMFILE)),
        copy => Ok(copy),
    }
}

/// Which file a number stands for, if it is open.
fn identity(number: RawFd) -> Option<(libc::dev_t, libc::ino_t)> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: it accepts any number, and fills the output if it succeeds.
    let status =
        unsafe { (libc::fstat(number, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.map(|status| (status.st_dev, status.st_ino))
}
