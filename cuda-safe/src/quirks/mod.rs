//! Faults of NVIDIA's driver that we work around, one to a file.
//!
//! Each file gives the driver that the fault was seen with, its symptom, and the test or benchmark that
//! shows it.

mod array_rows;
mod callback_limit;
mod captured_events;
mod early_download;
mod graph_launch;
mod late_callback;

pub(crate) use self::array_rows::widest_row_from_array;
pub(crate) use self::callback_limit::MOST_CALLBACKS_IN_DRIVER;
pub(crate) use self::captured_events::CapturedEvents;
pub(crate) use self::early_download::{EarlyDownload, note_launch};
pub(crate) use self::graph_launch::GraphLaunchLock;
pub(crate) use self::late_callback::wake_driver_thread;
