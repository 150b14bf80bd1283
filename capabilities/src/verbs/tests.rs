use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::abi::*;
use super::table::*;
use super::*;
use crate::Capabilities;
use crate::Capability::{self, Verbs, VerbsDevx, VerbsQuery, VerbsRaw};

const BASE: u64 = 0x10_0000;
/// Where a request's one struct lies, from `BASE`.
const PAYLOAD: usize = 0x200;

/// Bytes at `BASE`, and the ranges of them that are sealed.
struct Page(Vec<u8>, Vec<(usize, usize)>);

impl Memory for Page {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let offset = address.checked_sub(BASE).and_then(|offset| usize::try_from(offset).ok());
        let found = offset.and_then(|offset| self.0.get(offset..)?.get(..into.len()));
        found.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }

    fn sealed_bytes(&self, address: u64) -> Result<u64, &'static str> {
        let ranges = self.1.iter().map(|&(start, end)| BASE + start as u64..BASE + end as u64);
        let mut holding = ranges.filter(|range| range.contains(&address));
        holding.next().map(|range| range.end - address).ok_or("it is not sealed")
    }
}

struct Call {
    key: Key,
    driver: u32,
    attributes: Vec<(u16, u16, u64)>,
    payload: Vec<u8>,
}

impl Call {
    fn new(key: Key) -> Self {
        let call = Self { key, driver: 14, attributes: Vec::new(), payload: Vec::new() };
        match key {
            Key::Write(command) => call.constant(ATTR_WRITE_CMD, command),
            Key::Method(..) => call,
        }
    }

    fn constant(mut self, id: u16, value: u64) -> Self {
        self.attributes.push((id, 8, value));
        self
    }

    fn payload(mut self, id: u16, length: u16, bytes: &[(usize, u8)]) -> Self {
        self.attributes.push((id, length, BASE + PAYLOAD as u64));
        self.payload = vec![0; 64];
        bytes.iter().for_each(|&(at, byte)| self.payload[at] = byte);
        self
    }

    /// The three ways to make a queue pair.
    fn queue_pairs(kind: u8) -> [Self; 3] {
        [
            Self::new(Key::Method(QP, 0)).constant(ATTR_QP_TYPE, kind.into()),
            Self::new(Key::Write(24)).payload(ATTR_CORE_IN, 56, &[(QP_TYPE_AT, kind)]),
            Self::new(Key::Write(EX | 24)).payload(ATTR_CORE_IN, 64, &[(EX_QP_TYPE_AT, kind)]),
        ]
    }

    fn bytes(&self) -> Vec<u8> {
        let (object, method) =
            if let Key::Method(object, method) = self.key { (object, method) } else { (0, 0) };
        let count = u16::try_from(self.attributes.len()).unwrap();
        let mut bytes =
            [24 + 16 * count, object, method, count, 0, 0, 0, 0].map(u16::to_le_bytes).concat();
        bytes.extend(u64::from(self.driver).to_le_bytes());
        for &(id, length, data) in &self.attributes {
            bytes.extend([id, length, 1, 0].map(u16::to_le_bytes).concat());
            bytes.extend(data.to_le_bytes());
        }
        bytes.resize(PAYLOAD, 0);
        [bytes, self.payload.clone()].concat()
    }

    fn verdict(&self, granted: &[Capability]) -> Verdict {
        verdict_on(self.bytes(), granted)
    }

    /// With only the header, some attributes and a part of the struct sealed.
    fn sealed(&self, granted: Capability, attributes: usize, part: (usize, usize)) -> Verdict {
        let ranges = vec![(0, 24 + 16 * attributes), (PAYLOAD + part.0, PAYLOAD + part.1)];
        judge(&Page(self.bytes(), ranges), &[granted])
    }
}

fn verdict_on(bytes: Vec<u8>, granted: &[Capability]) -> Verdict {
    judge(&Page(bytes, vec![(0, 4096)]), granted)
}

fn judge(page: &Page, granted: &[Capability]) -> Verdict {
    let policy = Policy::new(granted.iter().copied().collect());
    decide(policy, Ioctl { number: IOCTL, argument: BASE }, page).verdict
}

fn is_unsealed(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Deny(Denial::Unsealed { .. }))
}

fn lacks(capability: Capability) -> Verdict {
    Verdict::Deny(Denial::Lacks(capability))
}

const EVERYTHING: &[Capability] = &[VerbsRaw, VerbsDevx];

#[test]
fn every_row_is_allowed_with_its_capability_and_denied_without() {
    for (table, row) in
        TABLES.iter().flat_map(|table| table.rows.iter().map(move |row| (table, row)))
    {
        let alike = table.rows.iter().filter(|other| other.key == row.key);
        assert_eq!(alike.count(), 1, "{}", row.name);
        let mut call = Call::queue_pairs(2)
            .into_iter()
            .find(|call| call.key == row.key)
            .unwrap_or(Call::new(row.key));
        if let Some(driver) = table.driver {
            assert_eq!(call.verdict(EVERYTHING), Verdict::Deny(Denial::UnknownMethod));
            call.driver = driver.try_into().unwrap();
        }
        let all_others: &[Capability] = match row.needs {
            VerbsQuery => &[],
            Verbs => &[VerbsQuery],
            VerbsRaw => &[VerbsDevx],
            VerbsDevx => &[VerbsRaw],
            other => panic!("{other} is not a NIC's"),
        };
        assert_eq!(call.verdict(&[row.needs]), Verdict::InCaller, "{}", row.name);
        assert_eq!(call.verdict(all_others), lacks(row.needs), "{}", row.name);
    }
}

#[test]
fn unknown_requests_are_denied_with_the_kernels_errno() {
    let errno = |key| match Call::new(key).verdict(EVERYTHING) {
        Verdict::Deny(denial) => denial.errno(),
        allowed => panic!("{key:?} was {allowed:?}"),
    };
    assert_eq!(errno(Key::Method(0x1000, 0x1000)), libc::EPROTONOSUPPORT);
    assert_eq!(errno(Key::Method(DEVICE, 99)), libc::EPROTONOSUPPORT);
    assert_eq!(errno(Key::Write(99)), libc::EOPNOTSUPP);
    assert_eq!(errno(Key::Write(1 << 32 | 1)), libc::EOPNOTSUPP);
    assert_eq!(errno(INVOKE_WRITE), libc::EINVAL);

    let (ioctl, nothing) = (Ioctl { number: 0x5401, argument: 0 }, Page(Vec::new(), Vec::new()));
    let other = crate::Driver::Verbs.decide(Capabilities::default(), ioctl, &nothing);
    assert_eq!(
        (&*other.request, other.verdict),
        ("ioctl 0x5401", Verdict::Deny(Denial::UnknownIoctl))
    );
}

#[test]
fn raw_queues_need_verbs_raw_by_every_route() {
    let as_another = [
        Call::new(Key::Method(QP, 0))
            .constant(ATTR_QP_TYPE, QPT_UD)
            .constant(ATTR_QP_SOURCE_QPN, 7),
        Call::new(Key::Write(EX | 24)).payload(
            ATTR_CORE_IN,
            64,
            &[(EX_QP_TYPE_AT, 4), (EX_QP_FLAGS_AT + 1, 4)],
        ),
        // The struct ends within the flags, after the byte that matters.
        Call::new(Key::Write(EX | 24)).payload(
            ATTR_CORE_IN,
            54,
            &[(EX_QP_TYPE_AT, 4), (EX_QP_FLAGS_AT + 1, 4)],
        ),
    ];
    for call in Call::queue_pairs(8).into_iter().chain(as_another) {
        assert_eq!(call.verdict(&[VerbsDevx]), lacks(VerbsRaw));
        assert_eq!(call.verdict(&[VerbsRaw]), Verdict::InCaller);
    }
    for management in Call::queue_pairs(1) {
        assert_eq!(management.verdict(EVERYTHING), Verdict::Deny(Denial::UnknownCommand));
    }
}

#[test]
fn a_devx_context_needs_verbs_devx_on_mlx5_alone() {
    for key in [Key::Method(DEVICE, 3), Key::Write(0)] {
        let context = |driver, flags| Call {
            driver,
            ..Call::new(key).payload(ATTR_UHW_IN, 32, &[(MLX5_FLAGS_AT, flags)])
        };
        assert_eq!(context(1, 1).verdict(&[VerbsRaw]), lacks(VerbsDevx));
        assert_eq!(context(1, 1).verdict(&[VerbsDevx]), Verdict::InCaller);
        assert_eq!(context(1, 0).verdict(&[VerbsQuery]), Verdict::InCaller);
        assert_eq!(context(14, 1).verdict(&[VerbsQuery]), Verdict::InCaller);
    }
}

#[test]
fn each_deciding_byte_must_be_sealed() {
    const NONE: (usize, usize) = (0, 0);
    let query = Call::new(Key::Method(DEVICE, 2)).constant(0, 1);
    assert_eq!(query.sealed(Verbs, 0, NONE), Verdict::InCaller);
    assert!(is_unsealed(judge(&Page(query.bytes(), vec![(0, 23)]), &[Verbs])));
    assert!(is_unsealed(judge(&Page(query.bytes(), vec![(1, 4096)]), &[Verbs])));

    let context = |key| Call { driver: 1, ..Call::new(key).payload(ATTR_UHW_IN, 32, &[]) };
    let [method, command, ex_command] = Call::queue_pairs(2);
    // The least that must be sealed: attributes, and a part of the struct.
    for (call, attributes, (from, to)) in [
        (Call::new(Key::Write(3)), 1, NONE),
        (method, 1, NONE),
        (command, 2, (QP_TYPE_AT, QP_TYPE_AT + 1)),
        (ex_command, 2, (EX_QP_TYPE_AT, EX_QP_FLAGS_AT + 4)),
        (context(Key::Method(DEVICE, 3)), 1, (MLX5_FLAGS_AT, MLX5_FLAGS_AT + 4)),
        (context(Key::Write(0)), 2, (MLX5_FLAGS_AT, MLX5_FLAGS_AT + 4)),
    ] {
        let call = call.constant(30, 0);
        assert_eq!(call.sealed(Verbs, attributes, (from, to)), Verdict::InCaller);
        assert!(is_unsealed(call.sealed(Verbs, attributes - 1, (from, to))));
        if to > 0 {
            assert!(is_unsealed(call.sealed(Verbs, attributes, (from + 1, to))));
            assert!(is_unsealed(call.sealed(Verbs, attributes, (from, to - 1))));
        }
    }
}

#[test]
fn an_attribute_that_could_be_added_is_not_taken_for_absent() {
    let open = || Call { driver: 1, ..Call::new(Key::Method(DEVICE, 3)) };
    assert!(is_unsealed(open().constant(30, 0).sealed(Verbs, 0, (0, 0))));
    let mut empty = open();
    empty.attributes.push((ATTR_UHW_IN, 0, 0));
    assert_eq!(empty.constant(30, 0).sealed(Verbs, 1, (0, 0)), Verdict::InCaller);

    let datagrams = Call::new(Key::Method(QP, 0)).constant(ATTR_QP_TYPE, QPT_UD).constant(30, 0);
    assert_eq!(datagrams.sealed(Verbs, 1, (0, 0)), Verdict::Deny(Denial::Unsealable));
    assert_eq!(datagrams.sealed(Verbs, 2, (0, 0)), Verdict::InCaller);
    assert_eq!(datagrams.sealed(VerbsRaw, 1, (0, 0)), Verdict::InCaller);
}

/// Holds one request until its seal is asked about, and then another.
struct Swapped(std::cell::Cell<bool>, [Page; 2]);

impl Memory for Swapped {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.1[usize::from(self.0.get())].read(address, into)
    }

    fn sealed_bytes(&self, _: u64) -> Result<u64, &'static str> {
        self.0.set(true);
        Ok(4096)
    }
}

#[test]
fn what_was_read_before_the_seal_was_seen_does_not_count() {
    let pages = [1, 3].map(|command| Page(Call::new(Key::Write(command)).bytes(), Vec::new()));
    let policy = Policy::new(Capabilities::default().with(VerbsQuery));
    let ioctl = Ioctl { number: IOCTL, argument: BASE };
    assert_eq!(decide(policy, ioctl, &Swapped(false.into(), pages)).verdict, lacks(Verbs));
}

#[test]
fn damaged_requests_are_denied() {
    let twice = Call::new(Key::Write(1)).constant(ATTR_WRITE_CMD, 3);
    assert!(matches!(twice.verdict(EVERYTHING), Verdict::Deny(Denial::Malformed(_))));

    let mut bytes = Call::new(Key::Write(1)).bytes();
    assert_eq!(verdict_on(bytes[..30].to_vec(), EVERYTHING), Verdict::Deny(Denial::Unreadable));
    bytes[0] += 1;
    assert!(matches!(verdict_on(bytes, EVERYTHING), Verdict::Deny(Denial::Malformed(_))));

    let mut wrapping = Call::new(Key::Write(24));
    wrapping.attributes.push((ATTR_CORE_IN, 56, u64::MAX));
    assert_eq!(wrapping.verdict(EVERYTHING), Verdict::Deny(Denial::Unreadable));
}

#[test]
fn a_nic_gets_verbs_unless_a_verbs_capability_is_named() {
    assert!(Capabilities::default().for_nic().has(Verbs));
    assert!(!Capabilities::default().for_nic().has(VerbsRaw));
    assert!(!Capabilities::default().with(VerbsQuery).for_nic().has(Verbs));
    assert_eq!(" Verbs-Raw".parse(), Ok(VerbsRaw));
    assert!("all".parse::<Capability>().unwrap_err().contains("verbs-query"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_corruption_panics_or_passes_without_a_capability(route in 0..3_usize, damage in prop::collection::vec((0..64_usize, any::<u8>()), 0..4)) {
        let mut bytes = Call::queue_pairs(8)[route].bytes();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        prop_assert!(matches!(verdict_on(bytes, &[]), Verdict::Deny(_)));
    }
}
