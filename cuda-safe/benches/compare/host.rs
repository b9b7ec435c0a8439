//! What the operating system knows of this process. Elsewhere than on Linux, nothing.

pub(crate) use self::system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::time::Duration;
    use std::{fs, mem};

    /// Of all threads.
    pub(crate) fn cpu_time() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the output is valid.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The most memory that has been resident at once.
    pub(crate) fn peak_bytes() -> usize {
        // SAFETY: zero is valid for every field, and so is the output.
        unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage.ru_maxrss as usize * 1024
        }
    }

    pub(crate) fn available_bytes() -> Option<usize> {
        let text = fs::read_to_string("/proc/meminfo").ok()?;
        let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
    }

    /// Holds this thread, and those that it starts, to the first two of its cores.
    pub(crate) fn keep_two_cores() -> bool {
        // SAFETY: zero is the empty set, and each call gets the size of the set.
        unsafe {
            let mut set: libc::cpu_set_t = mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &mut set);
            let all = set;
            let cores = (0..libc::CPU_SETSIZE as usize).filter(|core| libc::CPU_ISSET(*core, &all));
            cores.skip(2).for_each(|core| libc::CPU_CLR(core, &mut set));
            libc::sched_setaffinity(0, size_of_val(&set), &set) == 0
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(crate) fn cpu_time() -> std::time::Duration {
        std::time::Duration::ZERO
    }

    pub(crate) fn peak_bytes() -> usize {
        0
    }

    pub(crate) fn available_bytes() -> Option<usize> {
        None
    }

    pub(crate) fn keep_two_cores() -> bool {
        false
    }
}
