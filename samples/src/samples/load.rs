//! Loads every tensor of a safetensors file onto the GPU, and checks them there.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{Buffer, Context, Launch, MemoryMut, Stream};
use indicatif::{ProgressBar, ProgressStyle};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

pub(super) fn run(path: Option<&Path>) -> Result<()> {
    let own = tempfile::NamedTempFile::new()?;
    let path = path.map_or_else(|| write_example(own.path()), Ok)?;
    let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let ranges = read_header(&mut file)
        .with_context(|| format!("{} is not a safetensors file", path.display()))?;
    let total: usize = ranges.iter().map(|(_, len)| len).sum();

    let stream = Context::primary(0)?.new_stream()?;
    // SAFETY: they are read only once the file has filled them.
    let tensors = ranges.iter().map(|(_, len)| unsafe { stream.uninit::<u8>(*len) });
    let mut tensors = tensors.collect::<Result<Vec<_>, _>>()?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}")?;
    let (bar, began) = (ProgressBar::new(total as u64).with_style(style), Instant::now());

    let parts = ranges.iter().zip(&mut tensors).map(|((at, _), tensor)| (*at, tensor.view_mut()));
    stream.read_file_batch(&file, parts, |bytes| bar.set_position(bytes as u64))?;
    stream.synchronize()?;
    bar.finish_and_clear();
    println!("loaded {} tensors, {total} bytes in all", tensors.len());
    if !cuda_sim::is_installed() {
        println!("at {:.1} GB/s", total as f64 / began.elapsed().as_secs_f64() / 1e9);
    }

    // The header has left the file at the first tensor, and the others follow with no gap.
    ensure!(
        sum_on_gpu(&stream, &tensors)? == sum_on_cpu(file.take(total as u64))?,
        "the checksums differ"
    );
    println!("the GPU's checksum is that of the file");
    Ok(())
}

/// Returns the offset and the size of each tensor, in the file's order.
fn read_header(file: &mut File) -> Result<Vec<(u64, usize)>> {
    let mut len = [0; 8];
    file.read_exact(&mut len)?;
    let header = BufReader::new(file.by_ref().take(u64::from_le_bytes(len)));
    let (metadata, start): (Metadata, _) =
        (serde_json::from_reader(header)?, file.stream_position()?);
    let mut ranges = Vec::from_iter(metadata.tensors().values().map(|tensor| tensor.data_offsets));
    ranges.sort_unstable();
    Ok(ranges.into_iter().map(|(from, to)| (start + from as u64, to - from)).collect())
}

/// Adds up each byte times its position, so that bytes in the wrong place show too.
fn sum_on_gpu(stream: &Stream, tensors: &[Buffer<u8>]) -> Result<u64> {
    let (mut sum, mut position) = (stream.zeros::<u64>(1)?, 0);
    for tensor in tensors {
        let (n, launch) = (tensor.len(), Launch::linear(tensor.len().div_ceil(64)));
        // SAFETY: the kernel reads `n` bytes, and adds to one element.
        unsafe { cuda_kernels::checksum(stream, launch, tensor, n, position, &mut sum)? };
        position += n as u64;
    }
    Ok(stream.download(&sum)?[0])
}

fn sum_on_cpu(bytes: impl Read) -> Result<u64> {
    let (mut reader, mut sum, mut position) =
        (BufReader::with_capacity(1 << 20, bytes), 0_u64, 0_u64);
    while let piece @ [_, ..] = reader.fill_buf()? {
        for byte in piece {
            position += 1;
            sum = sum.wrapping_add(position.wrapping_mul((*byte).into()));
        }
        let len = piece.len();
        reader.consume(len);
    }
    Ok(sum)
}

fn write_example(path: &Path) -> Result<&Path> {
    let mut bytes = vec![0; if cuda_sim::is_installed() { 1 << 10 } else { 1 << 26 }];
    fastrand::fill(&mut bytes);
    let (bias, weight) = bytes.split_at(64);
    let tensor = |data| TensorView::new(Dtype::F32, vec![<[u8]>::len(data) / 4], data);
    safetensors::serialize_to_file(
        [("bias", tensor(bias)?), ("weight", tensor(weight)?)],
        None,
        path,
    )?;
    Ok(path)
}
