//! Keeps compiled programs on disk.
//!
//! Each entry is one file that is named after its key. It holds a SHA-256 digest of the key and of the
//! rest, and then the program. It is written under another name and renamed, so processes need no lock.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{cmp, fs};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Compiled;
use crate::error::{Error, Result, report};

const ENTRY: &str = ".nvrtc";
const UNFINISHED: &str = ".nvrtc-unfinished";
/// A file that is still unfinished after this long was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub(super) type Key = [u8; 32];

/// A folder of compiled programs, so that later runs need not compile them again.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// # let folder = tempfile::tempdir()?;
/// use cuda_safe::nvrtc::{Cache, Program};
///
/// let (cache, device) = (Cache::new(folder.path())?, cuda_safe::Device::new(0)?);
/// let program = Program::new("__global__ void twice(float *x) { *x *= 2; }").cache(&cache);
/// assert!(!program.compile_ptx(device)?.is_from_cache());
/// assert!(program.compile_ptx(device)?.is_from_cache());
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// An entry is used only for the same source, headers, options, architecture and compiler version.
/// That includes the contents of headers on disk. A program whose own files name a header through a
/// macro is compiled every time, since the cache cannot tell which file that is.
///
/// Threads and processes can share the folder. A damaged entry is compiled again. If an entry cannot be
/// written, the compilation still succeeds, and the failure goes to the [drop hook](crate::set_drop_hook).
/// Whoever can write to the folder chooses the code that you run, so do not share it between users.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

fn serialise(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("lists of text and bytes can be serialised")
}

pub(super) fn key(inputs: &impl Serialize) -> Key {
    Sha256::digest(serialise(inputs)).into()
}

fn checksum(key: &Key, contents: &[u8]) -> Key {
    Sha256::new_with_prefix(key).chain_update(contents).finalize().into()
}

impl Cache {
    /// Opens a cache in `folder`, and creates the folder if need be. By default the entries take up to
    /// 1 GiB.
    ///
    /// # Errors
    ///
    /// It fails with [`Io`](crate::ErrorKind::Io) if the folder, or a file in it, cannot be created.
    #[track_caller]
    pub fn new(folder: impl Into<PathBuf>) -> Result<Self> {
        let folder: PathBuf = folder.into();
        let usable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        match usable.and_then(|_| std::path::absolute(&folder)) {
            Ok(folder) => Ok(Self { folder, max_bytes: 1 << 30 }),
            Err(error) => {
                Err(Error::io(format_args!("keep a cache in {}", folder.display()), error))
            }
        }
    }

    /// Sets the bound on the entries' size. Storing one removes those that were used longest ago.
    #[must_use]
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(key.map(|byte| format!("{byte:02x}")).concat() + ENTRY)
    }

    pub(super) fn load(&self, key: &Key) -> Option<Compiled> {
        let bytes = fs::read(self.path(key)).ok()?;
        let (expected, contents) = bytes.split_first_chunk()?;
        let intact = (checksum(key, contents) == *expected).then_some(contents)?;
        let (image, log, symbols) = postcard::from_bytes(intact).ok()?;
        let file = fs::File::options().write(true).open(self.path(key));
        _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        Some(Compiled { image, log, symbols, from_cache: true })
    }

    pub(super) fn store(&self, key: &Key, compiled: &Compiled) {
        let contents = serialise(&(&compiled.image, &compiled.log, &compiled.symbols));
        let bytes = [&checksum(key, &contents)[..], &contents].concat();
        let write = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::Builder::new().suffix(UNFINISHED).tempfile_in(&self.folder)?;
            file.write_all(&bytes)?;
            file.persist(self.path(key))?.set_modified(SystemTime::now())?;
            self.evict()
        };
        if bytes.len() as u64 <= self.max_bytes {
            let folder = self.folder.display();
            report(
                write().map_err(|error| {
                    Error::io(format_args!("add to the cache in {folder}"), error)
                }),
            );
        }
    }

    /// Other processes may be removing the same files, and other programs may keep theirs here too.
    fn evict(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            let Ok(metadata) = file.metadata() else { continue };
            let (name, used) =
                (file.file_name().to_string_lossy().into_owned(), metadata.modified()?);
            if name.ends_with(ENTRY) && name.len() == 2 * size_of::<Key>() + ENTRY.len() {
                entries.push((cmp::Reverse(used), metadata.len(), file.path()));
            } else if name.ends_with(UNFINISHED)
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries {
            total += bytes;
            if total > self.max_bytes {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}
