use super::*;

const SPACE: usize = 24;
const FOREVER: u64 = u64::MAX;

/// The rules again, for each byte by itself: which entry it is in, and that entry's count.
#[derive(Clone, Default)]
struct Model {
    owner: [Option<u32>; SPACE],
    counts: BTreeMap<u32, u64>,
}

/// The entry and whether to copy; or `Err(true)` for an overlap, and `Err(false)` for absence.
type Verdict = Result<Option<(u32, bool)>, bool>;

impl Model {
    fn find(&self, range: &Range<usize>, present: bool) -> Result<Option<u32>, bool> {
        let bytes = &self.owner[range.clone()];
        if bytes.iter().any(|owner| *owner != bytes[0]) {
            return Err(true);
        }
        if present && bytes[0].is_none() { Err(false) } else { Ok(bytes[0]) }
    }

    fn set_count(&mut self, id: u32, count: u64) {
        if self.counts.get(&id) != Some(&FOREVER) {
            self.counts.insert(id, count);
        }
        let freed = self.counts[&id] == 0;
        self.owner.iter_mut().for_each(|owner| _ = owner.take_if(|owner| freed && *owner == id));
    }

    fn add(&mut self, range: &Range<usize>, id: u32, count: u64) {
        self.owner[range.clone()].fill(Some(id));
        self.set_count(id, count);
    }

    fn enter(
        &mut self,
        range: &Range<usize>,
        kind: Map,
        [always, present]: [bool; 2],
        id: u32,
    ) -> Verdict {
        let Some(old) = self.find(range, present)? else {
            self.add(range, id, 1);
            return Ok(Some((id, false)));
        };
        self.set_count(old, self.counts[&old].saturating_add(1));
        Ok(Some((old, kind == Map::TO && always)))
    }

    fn exit(&mut self, range: &Range<usize>, kind: Map, [always, present]: [bool; 2]) -> Verdict {
        let Some(id) = self.find(range, present)? else { return Ok(None) };
        self.set_count(id, if kind == Map::DELETE { 0 } else { self.counts[&id] - 1 });
        Ok(Some((id, kind == Map::FROM && (always || self.counts[&id] == 0))))
    }

    fn assert_matches(&self, table: &Table<u32>) {
        let mut owner = [None; SPACE];
        for (start, entry) in &table.entries {
            assert!(owner[*start..entry.end].iter().all(Option::is_none));
            owner[*start..entry.end].fill(Some(entry.value));
            assert_eq!(entry.count.unwrap_or(FOREVER), self.counts[&entry.value]);
        }
        assert_eq!(owner, self.owner);
    }
}

fn verdict(outcome: &Outcome<u32>) -> Verdict {
    match outcome {
        Ok(hit) => Ok(hit.as_ref().map(|hit| (hit.value, hit.copy))),
        Err(refusal) => Err(*refusal != Refusal::Absent),
    }
}

#[test]
fn random_operations_follow_the_rules_and_each_can_be_taken_back() {
    let mut seen = BTreeMap::new();
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut table, mut model) = (Table::default(), Model::default());
        for id in 0..100 {
            let start = rng.usize(..SPACE);
            let range = start..SPACE.min(start + rng.usize(1..5));
            let (flags, step, undo) =
                ([rng.bool(), rng.u8(..4) == 0], rng.usize(..9), rng.u8(..5) == 0);
            let kinds = [Map::TO, Map::TO, Map::ALLOC, Map::FROM, Map::RELEASE, Map::DELETE];
            let (kind, before) = (kinds[step % 6], model.clone());
            let mut map = kind;
            [map.always, map.present] = flags;
            let (outcome, expected) = match step {
                0..3 => (table.enter(&range, map, Some(&id)), model.enter(&range, kind, flags, id)),
                3..6 => (table.exit(&range, map), model.exit(&range, kind, flags)),
                6 => {
                    let found = model.find(&range, map.present);
                    (table.update(&range, map), found.map(|id| id.map(|id| (id, true))))
                }
                7 => {
                    let absent = model.find(&range, false) == Ok(None);
                    assert_eq!(table.associate(&range, &id).is_ok(), absent);
                    absent.then(|| model.add(&range, id, FOREVER));
                    (Ok(None), Ok(None))
                }
                _ => {
                    let whole = |id: &u32| {
                        model.owner.iter().flatten().filter(|o| *o == id).count() == range.len()
                    };
                    let found = model.find(&range, false).ok().flatten();
                    let found = found.filter(|id| whole(id) && model.counts[id] == FOREVER);
                    assert_eq!(table.disassociate(&range).ok(), found);
                    found.inspect(|_| model.owner[range.clone()].fill(None));
                    (Ok(None), Ok(None))
                }
            };
            assert_eq!(verdict(&outcome), expected, "seed {seed}");
            *seen.entry((step / 3, expected.map(|hit| hit.map(|(_, copy)| copy)))).or_insert(0) +=
                1;
            if let (Ok(Some(hit)), true, 0..6) = (&outcome, undo, step) {
                if step < 3 {
                    table.undo_enter(hit)
                } else {
                    table.undo_exit(hit)
                }
                model = before;
            }
            model.assert_matches(&table);
        }
    }
    // Each outcome that an enter, an exit and an update can have.
    assert!(seen.len() == 4 + 5 + 4 && seen.values().all(|count| *count > 100), "{seen:?}");
}

#[test]
fn an_enter_with_nothing_fresh_leaves_an_absent_range_absent() {
    let mut table = Table::<u32>::default();
    assert_eq!((table.enter(&(1..2), Map::TO, None), table.entries.len()), (Ok(None), 0));
}

#[test]
fn freeing_an_allocation_removes_its_entries_and_no_others() {
    let mut table = Table::default();
    for at in 0..5 {
        table.enter(&(8 * at..8 * at + 8), Map::TO, Some(&at)).unwrap();
    }
    assert_eq!((table.remove_all(&(8..32)), table.entries.len()), (vec![1, 2, 3], 2));
}
