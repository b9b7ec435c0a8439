use super::*;

/// For each stream, how many of its operations are known to be finished.
type Clock = [u32; 4];

impl Lane for usize {}
impl Lane for char {}

#[test]
fn every_conflicting_pair_of_random_uses_is_ordered() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut uses = Uses::<usize, Clock>::new();
        let mut clocks = [Clock::default(); 4];
        let mut history: Vec<(usize, u32, Range<usize>, bool)> = Vec::new();
        let (size, longest) = [(8, 8), (64, 16), (1000, 4)][seed as usize % 3];
        let mut stream = 0;
        for _ in 0..400 {
            if rng.usize(..3) == 0 {
                stream = rng.usize(..4);
            }
            let (start, write) = (rng.usize(..size), rng.bool());
            let range = start..start + rng.usize(1..=longest);
            let settled = uses.is_settled(|own| *own == stream, &range, write);
            if !settled {
                if uses.is_crowded() {
                    uses.coarsen();
                }
                let conflicts: Vec<_> =
                    uses.conflicts(Some(&stream), &range, write).cloned().collect();
                for conflict in &conflicts {
                    let marker = conflict.marker.unwrap_or(clocks[conflict.stream]);
                    uses.close(&conflict.stream, &{ clocks[conflict.stream] });
                    clocks[stream] = std::array::from_fn(|s| clocks[stream][s].max(marker[s]));
                }
                match (conflicts.is_empty(), write && seed % 2 == 0) {
                    (true, _) => uses.note_quiet_use(),
                    (false, true) => uses.note_hand_over(),
                    (false, false) => {}
                }
                uses.first_partial_write(&stream, &range);
                uses.add(&stream, range.clone(), write);
            }
            clocks[stream][stream] += 1;
            if !settled && uses.is_eager() {
                uses.close(&stream, &clocks[stream]);
            }
            for (other, tick, touched, wrote) in &history {
                let races = (write || *wrote) && overlap(touched, &range);
                assert!(!races || clocks[stream][*other] >= *tick, "seed {seed}");
            }
            history.push((stream, clocks[stream][stream], range, write));
            assert!(uses.list.len() <= 2 * FIRST_LIMIT, "seed {seed}: {}", uses.list.len());
        }
    }
}

#[test]
fn readers_wait_for_the_writer_once_and_never_for_each_other() {
    let mut uses = Uses::<char, ()>::new();
    uses.add(&'w', 0..10, true);
    for reader in ['a', 'b'] {
        let waits: Vec<char> =
            uses.conflicts(Some(&reader), &(0..10), false).map(|u| u.stream).collect();
        assert_eq!(waits, ['w']);
        uses.add(&reader, 0..10, false);
    }
    assert!(
        uses.is_settled(|s| *s == 'a', &(2..5), false)
            && uses.is_settled(|s| *s == 'b', &(0..10), false)
    );
    assert_eq!(uses.conflicts(Some(&'a'), &(0..10), true).count(), 2);
}

#[test]
fn eagerness_ends_after_a_quiet_run_that_doubles_each_time() {
    let mut uses = Uses::<char, ()>::new();
    for expected in [16, 32, 64] {
        uses.note_hand_over();
        uses.note_hand_over();
        let mut run = 0;
        while uses.is_eager() {
            uses.note_quiet_use();
            run += 1;
        }
        assert_eq!(run, expected);
    }
}
