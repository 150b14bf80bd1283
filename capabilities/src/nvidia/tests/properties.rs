//! Random requests and random tables. The seed is fixed, so a failure comes back.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Where the worker would put the buffers. No random number is like it.
const WORKER: u64 = 0x5a5a_5a00_0000_0000;
const WORKER_FD: i32 = 0x5a5a_5a5a;

static FILTERS: LazyLock<Vec<Filter>> = LazyLock::new(|| {
    TABLES.iter().map(|table| filter_with(table, EVERYTHING.parse().unwrap())).collect()
});

/// Sizes, descriptors and pointers, good and bad.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![
        4 => 0..12_u64,
        1 => 0..5000_u64,
        4 => (1..4_u64, prop_oneof![Just(0), 0..5000_u64]).prop_map(|(region, at)| region << 32 | at),
        1 => (0..40_u64).prop_map(|below| u64::MAX - below),
        1 => (0..4_u64).prop_map(|below| u64::from(u32::MAX) - below),
        1 => (0..64_u32).prop_map(|bit| 1 << bit),
    ]
}

type Damage = Vec<(bool, Index, u64)>;

fn damage() -> impl Strategy<Value = Damage> {
    prop::collection::vec((any::<bool>(), any::<Index>(), number()), 0..8)
}

/// Overwrites fields of a good request, takes it to the driver and back, and checks every copy.
fn exercise(filter: &Filter, row: Index, damage: &Damage, flipped: u32, answer: u8) {
    let abi = filter.abi();
    let rows = Kind::ALL.into_iter().flat_map(|kind| abi.all(kind).map(move |row| (kind, row)));
    let rows: Vec<_> =
        rows.filter(|(kind, row)| *kind == Kind::Escape || !row.steps.is_empty()).collect();
    let &(kind, request) = row.get(&rows);
    let mut caller = Caller::default();
    caller.put(vec![1; 4096]);
    let (node, mut ioctl) = caller.lay_out(abi, kind, request, &[]);
    ioctl.number ^= flipped;
    for &(is_outer, place, value) in damage {
        let region = if is_outer { caller.regions.len() - 1 } else { 1 };
        let bytes = &mut caller.regions[region];
        let slots = request.steps.iter().filter(|_| region == 1).map(|step| step.1.at);
        let words: Vec<usize> = (0..bytes.len().min(48)).step_by(4).chain(slots).collect();
        if let Some(&at) = words.get(place.index(words.len().max(1))) {
            let width = if value >> 32 == 0 { 4 } else { 8 };
            bytes[at..]
                .iter_mut()
                .zip(&value.to_le_bytes()[..width])
                .for_each(|(to, from)| *to = *from);
        }
    }

    let verdict = filter.decide(node, ioctl, &caller).verdict;
    let reads = caller.reads.take();
    assert!(reads.len() <= MAX_BUFFERS && reads.iter().all(|read| read.1 <= MAX_BUFFER));
    let was_read = |address: u64, size: usize| {
        reads
            .iter()
            .any(|&(start, read)| address >= start && address - start + size as u64 <= read as u64)
    };
    let mut call = match verdict {
        Verdict::Deny(_, Answer::Status { address, .. }) => return assert!(was_read(address, 4)),
        Verdict::Deny(..) | Verdict::InCaller(_) => return,
        Verdict::Forward(call) => call,
    };
    call.replace_fds(std::iter::repeat(Some(WORKER_FD)));
    call.link(|index, _| WORKER + index as u64);
    for buffer in &call.buffers {
        let Some(request) = buffer.request else { continue };
        for (name, slot, step) in &request.steps {
            let value = slot.get(&buffer.bytes);
            match step {
                Step::Follow { element, counts, .. } if value != 0 => {
                    let count: u64 = counts.iter().map(|count| count.get(&buffer.bytes)).product();
                    let copy = &call.buffers[usize::try_from(value - WORKER).unwrap()];
                    assert_eq!(copy.bytes.len() as u64, count * *element as u64, "{name}");
                }
                Step::Fd(_) => {
                    let fd = slot.word(&buffer.bytes).cast_signed();
                    assert!(fd == WORKER_FD || fd < 0, "{name}");
                }
                _ => {}
            }
        }
    }
    // The driver leaves the worker's numbers where they are, and may write anything elsewhere.
    for byte in call.buffers().flatten().filter(|byte| **byte != 0x5a) {
        *byte = answer;
    }
    for (address, bytes) in call.finish().writes {
        assert!(was_read(address, bytes.len()));
        assert!(!bytes.windows(3).any(|three| three == [0x5a; 3]), "the worker's numbers leak");
    }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(195), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn random_sizes_pointers_and_fds_stay_within_bounds(
        filter: Index,
        row: Index,
        damage in damage(),
        flipped in prop_oneof![6 => Just(0), 1 => (0..32).prop_map(|bit| 1_u32 << bit), 1 => any::<u32>()],
        answer in prop_oneof![Just(0_u8), Just(0xff), 0..0x50_u8],
    ) {
        exercise(filter.get(&FILTERS), row, &damage, flipped, answer);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_damaged_table_is_refused_or_stays_within_bounds(
        changes in prop::collection::vec((any::<Index>(), any::<Index>(), 0..4, number()), 1..40),
        requests in prop::collection::vec(any::<Index>(), 100),
    ) {
        let mut table = table("580.126.20");
        let mut layouts: Vec<_> = table.structs.values_mut().filter(|one| !one.fields.is_empty()).collect();
        for (layout, field, what, value) in changes {
            let (layout, value) = (layout.get_mut(&mut layouts), usize::try_from(value).unwrap());
            let index = field.index(layout.fields.len());
            let field = layout.fields.values_mut().nth(index).unwrap();
            match what {
                0 => layout.size = value,
                1 => field.at = value,
                2 => field.size = value,
                _ => field.arrays = vec![(value, field.size)],
            }
        }
        let Ok(abi) = Abi::new(table) else { return Ok(()) };
        let filter = Filter::new(abi, EVERYTHING.parse().unwrap(), vec![OWN]);
        let rows = Kind::ALL.map(|kind| filter.abi().all(kind).map(move |row| (kind, row)));
        let rows: Vec<_> = rows.into_iter().flatten().filter(|row| !row.1.steps.is_empty()).collect();
        for row in requests {
            let &(kind, request) = row.get(&rows);
            let mut caller = Caller::default();
            let (node, ioctl) = caller.lay_out(filter.abi(), kind, request, &[]);
            if let Verdict::Forward(call) = filter.decide(node, ioctl, &caller).verdict {
                for (address, bytes) in call.finish().writes {
                    prop_assert!(caller.read(address, &mut vec![0; bytes.len()]));
                }
            }
        }
    }
}
