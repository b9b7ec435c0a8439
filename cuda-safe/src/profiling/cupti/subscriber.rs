//! Our one claim on CUPTI, which every recorder and subscription shares.
#![allow(unsafe_code)]

use std::ptr;

use cuda_sys::cupti::*;

use crate::check;
use crate::device::Device;
use crate::error::{Code, Error, Result, report};
use crate::raw::{Handle, Mutex, check_may_call, lock, rank};

/// The handle, and how many claims there are of each [`Kind`].
static SUBSCRIBER: Mutex<rank::Subscription, (Handle<CUpti_SubscriberHandle>, [usize; 3])> =
    Mutex::new((Handle(ptr::null_mut()), [0; 3]));

/// Turns one of CUPTI's services on or off.
pub(super) type Switch = fn(CUpti_SubscriberHandle, bool) -> Result<()>;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Calls,
    Records,
    CallRecords,
}

/// The service is on while any claim of its kind lives.
pub(super) struct Claim(Kind, Switch);

impl Claim {
    pub(super) fn new(kind: Kind, switch: Switch, callback: CUpti_CallbackFunc) -> Result<Self> {
        check_may_call()?;
        TABLE.load().map_err(|_| {
            Error::from_code("cuptiSubscribe", Code::Cupti(CUptiResult::MISSING_LIBRARY))
        })?;
        // Where there is no driver CUPTI says only "unknown error".
        Device::count()?;
        let (subscriber, claims) = &mut *lock(&SUBSCRIBER);
        if *claims == [0; 3] {
            // SAFETY: the output is valid, and the callback takes no data.
            unsafe { check!(cuptiSubscribe(&mut subscriber.0, callback, ptr::null_mut()))? };
        }
        if claims[kind as usize] == 0 {
            switch(subscriber.0, true).inspect_err(|_| stop(subscriber.0, switch, *claims))?;
        }
        claims[kind as usize] += 1;
        Ok(Self(kind, switch))
    }
}

fn stop(subscriber: CUpti_SubscriberHandle, switch: Switch, claims: [usize; 3]) {
    report(switch(subscriber, false));
    if claims == [0; 3] {
        // SAFETY: the handle is ours, and nothing uses it any more.
        report(unsafe { check!(cuptiUnsubscribe(subscriber)) });
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (subscriber, claims) = &mut *lock(&SUBSCRIBER);
        claims[self.0 as usize] -= 1;
        if claims[self.0 as usize] == 0 {
            stop(subscriber.0, self.1, *claims);
        }
    }
}
