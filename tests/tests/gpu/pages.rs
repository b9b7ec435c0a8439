//! What a server does: thousands of views of one buffer, and streams that come and go.

use cuda_safe::{Result, Until};
use cuda_tests::{Busy, gpu, wait_until};

#[test]
fn a_stream_never_waits_for_work_on_pages_that_it_does_not_touch() -> Result<()> {
    let gpu = gpu();
    let mut cache = gpu.ctx.new_stream()?.zeros::<u32>(400)?;
    let busy = Busy::new(&gpu.a);
    for (page, stream) in (0..).zip([&gpu.a, &gpu.b].repeat(200)) {
        stream.fill(&mut cache.slice_mut(page..=page)?, page as u32)?;
    }
    assert_eq!(gpu.b.download(&cache.slice(1..2)?)?, [1]);
    busy.assert_nothing_waited();
    assert!(gpu.b.download(&cache)?.into_iter().eq(0..400));
    Ok(())
}

#[test]
fn a_producer_is_not_held_up_by_a_consumer_of_other_pages() -> Result<()> {
    let gpu = gpu();
    let (consumer, producer) = (&gpu.a, &gpu.b);
    let (ready, mut arena) = (gpu.ctx.new_flag::<u32>()?, producer.zeros::<u32>(300)?);
    gpu.ctx.synchronize()?;
    consumer.wait_value(&ready, Until::AtLeast(1))?;
    for (page, (value, stream)) in (0..).zip([(1, consumer), (2, producer)].repeat(150)) {
        stream.fill(&mut arena.slice_mut(page..=page)?, value)?;
    }
    wait_until("the producer has run", || producer.is_done().unwrap());
    producer.write_value(&ready, 1)?;
    assert_eq!(consumer.download(&arena)?, [1, 2].repeat(150));
    Ok(())
}

#[test]
fn small_uploads_do_not_wait_after_many_streams_and_graphs_have_come_and_gone() -> Result<()> {
    let gpu = gpu();
    let results =
        (0..140).map(|n| gpu.ctx.new_stream()?.upload(&[n])).collect::<Result<Vec<_>>>()?;
    let mut x = gpu.a.zeros::<i32>(1)?;
    let graphs = (0..140).map(|n| gpu.ctx.capture(|s| s.copy(&[n], &mut x)));
    let graphs = graphs.collect::<Result<Vec<_>>>()?;
    gpu.ctx.synchronize()?;
    let busy = Busy::new(&gpu.b);
    gpu.b.copy(&[-1], &mut x)?;
    busy.assert_nothing_waited();
    assert_eq!([gpu.a.download(&x)?, gpu.a.download(&results[139])?], [[-1], [139]]);
    gpu.a.replay(&graphs[5].0)?;
    assert_eq!(gpu.a.download(&x)?, [5]);
    Ok(())
}
