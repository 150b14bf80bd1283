//! Verbs, with some of the caller's memory sealed and the rest changed after the verdict.

use capabilities::{Capabilities, Denial, Driver, Ioctl, Policy, Verdict};

use super::{BASE, Caller, Input};

/// Each includes none that follows it, and the first includes all.
const GRANTS: [&str; 6] =
    ["verbs-raw,verbs-devx", "verbs-raw", "verbs-devx", "verbs", "verbs-query", ""];
/// Where a seed has the struct that an attribute points to.
const PAYLOAD: usize = 128;

pub(super) fn run(input: &Input<'_>) -> bool {
    let [grant, privileged_uc, _] = input.choices;
    let policy = |grant: &str| {
        let mut policy = Policy::new(grant.parse::<Capabilities>().unwrap());
        policy.privileged_uc = privileged_uc & 1 == 1;
        policy
    };
    // Two sealed ranges, each by its start and its length. The other bytes are the change.
    let (ranges, change) = input.extra.split_at(4);
    let range = |&[start, length]: &[u8; 2]| {
        BASE + u64::from(start)..BASE + u64::from(start) + u64::from(length)
    };
    let sealed: Vec<_> = ranges.as_chunks().0.iter().map(range).collect();
    let judge = |policy, bytes: &[u8]| {
        let caller = Caller { bytes, sealed: sealed.clone(), ..Caller::default() };
        Driver::Verbs.apply(policy, input.ioctl, &caller).verdict
    };

    let grant = GRANTS[usize::from(grant) % GRANTS.len()];
    if judge(policy(grant), input.memory) != Verdict::InCaller {
        return false;
    }
    assert!(!grant.is_empty(), "it needed no capability");
    assert_eq!(judge(policy(GRANTS[0]), input.memory), Verdict::InCaller);

    let mut changed = input.memory.to_vec();
    for &[at, value] in change.as_chunks().0 {
        if !sealed.iter().any(|range| range.contains(&(BASE + u64::from(at)))) {
            changed.get_mut(usize::from(at)).into_iter().for_each(|byte| *byte = value);
        }
    }
    // The kernel itself refuses a repeated attribute, which is all that a change may achieve.
    let later = judge(policy(grant).unsealed(), &changed);
    assert!(matches!(later, Verdict::InCaller | Verdict::Deny(Denial::Malformed(_))), "{later:?}");
    true
}

/// A plain verb, and each that is judged by more than its header.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let payload = BASE + PAYLOAD as u64;
    vec![
        seed([0, 2], &[(0, 8, 1)]),
        seed([0, 3], &[(0x1000, 32, payload)]),
        seed([4, 0], &[(9, 8, 4), (11, 8, 7)]),
        seed([0, 0], &[(2, 8, 0), (0x1000, 32, payload)]),
        seed([0, 0], &[(2, 8, 24), (0, 56, payload), (1, 32, payload)]),
        seed([0, 0], &[(2, 8, 0x8000_0018), (0, 64, payload), (1, 32, payload)]),
    ]
}

/// Each attribute is its id, its length and its data. The driver is mlx5.
fn seed([object, method]: [u16; 2], attributes: &[(u16, u16, u64)]) -> Vec<u8> {
    let count = u16::try_from(attributes.len()).unwrap();
    let header = [24 + 16 * count, object, method, count, 0, 0, 0, 0, 1, 0, 0, 0];
    let mut memory = header.map(u16::to_le_bytes).concat();
    for &(id, length, data) in attributes {
        memory.extend([id, length, 1, 0].map(u16::to_le_bytes).concat());
        memory.extend(data.to_le_bytes());
    }
    memory.resize(PAYLOAD, 0);
    // As a queue's type, that is RC.
    memory.extend([2; 64]);
    let input = Input {
        is_verbs: true,
        choices: [0; 3],
        ioctl: Ioctl { number: Driver::Verbs.ioctls()[0], argument: BASE },
        extra: [0, 56, 128, 64, 56, 2, 64, 8, 100, 0, 101, 0, 102, 0, 103, 0],
        memory: &memory,
    };
    input.to_bytes()
}
