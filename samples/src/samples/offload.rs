//! Heat spreads from one edge of a plate. The grids stay on the device for all the steps, and only
//! the residual comes back meanwhile.

use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::offload::{Map, Offload};
use cuda_safe::{Context, Launch};

include!(concat!(env!("OUT_DIR"), "/heat.rs"));

const REPORTS: usize = 4;

pub(super) fn run(picture: Option<&Path>) -> Result<()> {
    let (n, steps) = if cuda_sim::is_installed() { (16, 2) } else { (256, 1500) };
    let mut grid = vec![0.0_f32; n * n];
    grid[n / 4..3 * n / 4].fill(1.0);
    let (spare, mut residual) = (grid.clone(), [0_u32]);
    let expected = solve_on_cpu(grid.clone(), n, REPORTS * steps);

    let offload = Offload::new(&Context::primary(0)?.new_stream()?);
    let launch = Launch::new((n as u32 / 16, n as u32 / 16), (16, 16));
    offload.region(|r| {
        // #pragma omp target data map(tofrom: grid) map(to: spare) map(alloc: residual)
        let (mut from, mut to) = (r.tofrom(&mut grid)?, r.to(&spare)?);
        let (mut residual, stream) = (r.alloc(&mut residual)?, r.stream());
        for report in 1..=REPORTS {
            stream.fill(&mut residual.device_mut()?, 0)?;
            for step in 1..=steps {
                let mut change = (step == steps).then(|| residual.device_mut()).transpose()?;
                // SAFETY: both grids have n by n elements, and the residual has one.
                unsafe {
                    relax(
                        stream,
                        launch,
                        &from.device()?,
                        &mut to.device_mut()?,
                        change.as_mut(),
                        n as i32,
                    )?;
                }
                // After an even number of steps the result is in `grid`.
                std::mem::swap(&mut from, &mut to);
            }
            // #pragma omp target update from(residual)
            residual.update(Map::FROM)?;
            println!(
                "step {:4}: residual {:.3e}",
                report * steps,
                f32::from_bits(residual.host()?[0])
            );
        }
        Ok(())
    })?;
    ensure!(grid == expected, "the CPU's result differs");
    println!("the {n} by {n} grid is equal to the CPU's");

    let path = picture.map_or_else(|| std::env::temp_dir().join("heat.png"), Path::to_owned);
    draw(&grid, n as u32, &path).with_context(|| format!("cannot write {}", path.display()))?;
    println!("wrote {}", path.display());
    Ok(())
}

fn solve_on_cpu(mut from: Vec<f32>, n: usize, steps: usize) -> Vec<f32> {
    let mut to = from.clone();
    for _ in 0..steps {
        for at in (1..n - 1).flat_map(|y| y * n + 1..y * n + n - 1) {
            to[at] = 0.25 * ((from[at - 1] + from[at + 1]) + (from[at - n] + from[at + n]));
        }
        std::mem::swap(&mut from, &mut to);
    }
    from
}

/// From black through red and yellow to white.
fn draw(grid: &[f32], n: u32, path: &Path) -> Result<()> {
    let colour =
        |heat: &f32| [0.0, 1.0, 2.0].map(|start| (255.0 * (3.0 * heat.sqrt() - start)) as u8);
    let mut encoder = png::Encoder::new(File::create(path)?, n, n);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&grid.iter().flat_map(colour).collect::<Vec<u8>>())?;
    Ok(writer.finish()?)
}
