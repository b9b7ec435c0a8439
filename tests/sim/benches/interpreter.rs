//! How many thread-instructions the interpreter runs in a second. It needs no GPU.
#![allow(unsafe_code)]

use criterion::{Criterion, Throughput};
use cuda_safe::{Context, Launch, Module, Result};

const THREADS: u32 = 256;
const ROUNDS: u32 = 2000;

/// Ten instructions, of which four touch memory. Each thread counts its rounds in its own element.
const LOOP: &str = "
    ld.global.u32 %r3, [%rd1];
    ld.shared.u32 %r4, [%r2];
    fma.rn.f32 %r5, %r4, 0.5, 1.0;
    st.shared.u32 [%r2], %r5;
    mad.lo.u32 %r6, %r3, 7, %r4;
    xor.b32 %r6, %r6, %r1;
    add.u32 %r3, %r3, 1;
    st.global.u32 [%rd1], %r3;
    setp.lt.u32 %p, %r3, %r7;
    @%p bra AGAIN;";

fn ptx() -> String {
    format!(
        ".version 8.0
        .target sm_75
        .address_size 64
        .entry count(.param .u64 data) {{
            .reg .b32 %r<8>;
            .reg .b64 %rd<2>;
            .reg .pred %p;
            .shared .b32 tile[{THREADS}];
            mov.u32 %r1, %tid.x;
            mad.lo.u32 %r2, %r1, 4, tile;
            st.shared.u32 [%r2], 0;
            mov.u32 %r7, {ROUNDS};
            ld.param.u64 %rd1, [data];
            mad.wide.u32 %rd1, %r1, 4, %rd1;
            AGAIN: {LOOP}
        }}"
    )
}

fn main() -> Result<()> {
    cuda_sim::install();
    let stream = Context::primary(0)?.new_stream()?;
    let kernel = Module::from_ptx(stream.context(), &ptx())?.kernel::<(*mut u32,)>("count")?;
    let run = || -> Result<Vec<u32>> {
        let mut counts = stream.zeros(THREADS as usize)?;
        // SAFETY: each thread touches one element.
        unsafe { kernel.launch(&stream, Launch::new(1, THREADS), (&mut counts,))? };
        stream.download(&counts)
    };

    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let mut group = criterion.benchmark_group("interpreter");
    let instructions = u64::from(THREADS * ROUNDS) * LOOP.matches(';').count() as u64;
    group.throughput(Throughput::Elements(instructions));
    group.bench_function("thread-instructions", |bencher| {
        bencher.iter(|| assert_eq!(run().expect("the kernel failed"), [ROUNDS; THREADS as usize]));
    });
    group.finish();
    Ok(())
}
