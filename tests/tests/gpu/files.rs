//! Reading files into device memory, and writing it to them.

use std::error::Error as _;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, Write};

use cuda_safe::{ErrorKind, MemoryMut, Result, StagingOptions, Stream};
use cuda_tests::{gpu, stall};

use crate::assert_refused;

const MIB: usize = 1 << 20;

fn random_file(len: usize) -> (File, Vec<u8>) {
    let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), vec![0; len]);
    fastrand::fill(&mut bytes);
    file.write_all(&bytes).unwrap();
    (file, bytes)
}

/// A stream in a context of its own, with these bounds.
fn staged_by(options: StagingOptions) -> Result<Stream> {
    let ctx = gpu().ctx.device().new_context()?;
    ctx.set_staging(options).and_then(|()| ctx.new_stream())
}

#[track_caller]
fn cause(outcome: Result<()>, words: &str) -> io::ErrorKind {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains(words), "{error}");
    error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind()
}

#[test]
fn any_offset_and_length_goes_up_and_comes_back_within_the_staging_bound() -> Result<()> {
    let (file, bytes) = random_file(14 * MIB);
    let plenty = StagingOptions::new();
    for (options, bound) in [
        (plenty, 128 * MIB),
        (plenty.pinned_bytes(MIB).threads(3), MIB),
        (StagingOptions::off(), 0),
    ] {
        let s = staged_by(options)?;
        for (offset, len) in [(0, 0), (5, 1), (4097, 300_001), (3, 13 * MIB + 7)] {
            let mut x = s.zeros::<u8>(len + 2)?;
            stall(&s);
            s.read_file(&file, offset as u64, &mut x.slice_mut(1..=len)?)?;
            let expected = [&[0], &bytes[offset..offset + len], &[0]].concat();
            assert!(s.download(&x)? == expected, "{len} bytes at {offset}");

            let (mut copy, mut written) = (tempfile::tempfile()?, Vec::new());
            s.context().new_stream()?.write_file(&x, &copy, 9)?;
            copy.rewind().and_then(|()| copy.read_to_end(&mut written))?;
            assert!(written[9..] == expected, "{len} bytes at {offset}");
        }
        assert!(s.context().staging_bytes() <= bound);
    }
    Ok(())
}

#[test]
fn a_batch_fills_parts_of_any_size_in_any_order_and_reports_its_progress() -> Result<()> {
    let (gpu, (file, bytes)) = (gpu(), random_file(9 * MIB));
    let sizes = (0..200).map(|i| if i % 50 == 7 { 3 * MIB + i } else { i * i % 777 });
    let ranges = sizes.map(|len| (fastrand::usize(..6 * MIB - 200), len)).collect::<Vec<_>>();
    let mut parts =
        ranges.iter().map(|(_, len)| gpu.b.zeros::<u8>(*len)).collect::<Result<Vec<_>>>()?;
    let (mut pinned, mut seen) = (gpu.ctx.pinned::<u8>(10)?, Vec::new());
    let pairs = ranges.iter().zip(&mut parts).map(|((at, _), part)| (*at as u64, part.view_mut()));
    gpu.a
        .read_file_batch(&file, pairs.chain([(1, pinned.view_mut())]), |bytes| seen.push(bytes))?;

    assert_eq!(pinned.read()?[..], bytes[1..11]);
    for ((at, len), part) in ranges.iter().zip(&parts) {
        assert!(gpu.b.download(part)? == bytes[*at..at + len], "{len} bytes at {at}");
    }
    let total = ranges.iter().map(|(_, len)| len).sum::<usize>() + 10;
    assert!(seen.len() > 2 && seen.is_sorted() && seen.last() == Some(&total), "{seen:?}");
    Ok(())
}

#[test]
fn a_file_that_shrinks_leaves_no_stale_bytes_on_the_device() -> Result<()> {
    let s = staged_by(StagingOptions::new().pinned_bytes(MIB))?;
    let ((file, bytes), mut x) = (random_file(4 * MIB), s.zeros::<u8>(4 * MIB)?);
    let shrink = |_| file.set_len(2 * MIB as u64 + 5).unwrap();
    let outcome = s.read_file_batch(&file, [(0, x.view_mut())], shrink);
    assert_eq!(cause(outcome, "the file ends there"), io::ErrorKind::UnexpectedEof);
    let found = s.download(&x)?;
    assert!(found.iter().zip(&bytes).all(|(found, byte)| [0, *byte].contains(found)));
    assert!(found[2 * MIB + 5..].iter().all(|byte| *byte == 0));
    Ok(())
}

/// Each 128 MiB of the first long reads of a process takes the other way into the blocks.
#[test]
fn a_long_read_is_right_whichever_way_it_fills_the_blocks() -> Result<()> {
    let (s, (mut file, period)) = (staged_by(StagingOptions::new())?, random_file(MIB + 13));
    (1..290).for_each(|_| file.write_all(&period).unwrap());
    let mut x = s.zeros::<u8>(289 * period.len())?;
    let (first, second) = x.split_at_mut(150 * period.len())?;
    let at = period.len() as u64;
    s.read_file_batch(&file, [(at, first), (0, second)], |_| {})?;
    assert!(s.download(&x)?.chunks(period.len()).all(|found| found == period));

    s.fill(&mut x, 0)?;
    let shrink = |_| file.set_len(50 * at + 5).unwrap();
    let outcome = s.read_file_batch(&file, [(0, x.view_mut())], shrink);
    assert_eq!(cause(outcome, "the file ends there"), io::ErrorKind::UnexpectedEof);
    assert!(s.download(&x.slice(50 * period.len() + 5..)?)? == vec![0; 239 * period.len() - 5]);
    Ok(())
}

#[test]
fn short_unreadable_and_full_files_say_what_is_wrong() -> Result<()> {
    let (gpu, (file, _)) = (gpu(), random_file(10));
    let (s, mut x) = (&gpu.a, gpu.a.upload(&[7_u8; 8])?);
    cause(s.read_file(&file, 3, &mut x), "up to byte 11: it is too short, with 10");
    assert_refused(s.read_file(&file, u64::MAX, &mut x), "no file has 8 bytes");

    let named = tempfile::NamedTempFile::new()?;
    let write_only = OpenOptions::new().write(true).open(&named)?;
    s.write_file(&x, &write_only, 0)?;
    cause(s.read_file(&write_only, 0, &mut x), "read the file at offset 0");
    let full = OpenOptions::new().write(true).open("/dev/full")?;
    assert_eq!(cause(s.write_file(&x, &full, 0), "write the file"), io::ErrorKind::StorageFull);
    assert_refused(s.write_file(&x, &OpenOptions::new().append(true).open(&named)?, 0), "append");
    let captured = s.capture(|s| s.read_file(&file, 0, &mut x));
    assert_eq!((captured.unwrap_err().kind(), s.download(&x)?), (ErrorKind::Capture, vec![7; 8]));
    Ok(())
}

#[test]
fn a_panic_in_progress_leaves_no_copy_behind() -> Result<()> {
    let gpu = gpu();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[7; 64]).unwrap();
    let ctx = gpu.ctx.device().new_context()?;
    ctx.set_staging(StagingOptions::new().pinned_bytes(0))?;
    let stream = ctx.new_stream()?;
    let mut x = stream.zeros::<u8>(64)?;
    stall(&stream);
    let read = || stream.read_file_batch(&file, [(0, x.view_mut())], |_| panic!("on purpose"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).is_err());
    assert!(stream.is_done()?);
    Ok(())
}
