//! NVIDIA's requests, through the filter to a pretend driver and back.

use std::collections::BTreeSet;
use std::sync::{LazyLock, OnceLock};

use capabilities::nvidia::policy::Rule;
use capabilities::nvidia::{
    Abi, Answer, Call, Filter, Gpu, Kind, Layout, MAX_BUFFER, MAX_BUFFERS, Node, Numbers, Table,
    Verdict, built_in, built_in_branches,
};
use capabilities::{Capabilities, Ioctl};

use super::{BASE, Caller, Input};

const GRANTS: [&str; 4] = ["all,profiling,fabric-imex-mgmt,rdma", "compute", "utility", ""];
const NODES: [Node; 3] = [Node::Control, Node::Uvm, Node::Gpu];
/// Where a seed has the parameters of a control or a class.
const PARAMETERS: usize = 64;

struct Lease {
    filter: Filter,
    granted: Capabilities,
    forwarded: BTreeSet<Numbers>,
}

/// Each built-in table, with a lease for each grant.
static DRIVERS: LazyLock<Vec<(Table, [OnceLock<Lease>; GRANTS.len()])>> = LazyLock::new(|| {
    let tables = built_in_branches().into_iter().flat_map(built_in);
    tables.map(|table| (table, Default::default())).collect()
});

impl Lease {
    fn new(table: &Table, grant: &str) -> Self {
        let (abi, granted) = (Abi::new(table.clone()).unwrap(), grant.parse().unwrap());
        Self { forwarded: abi.forwarded(granted), granted, filter: filter(abi, granted) }
    }
}

/// One GPU, whose UUID is zeros, and which the job knows by other numbers than the host.
fn filter(abi: Abi, granted: Capabilities) -> Filter {
    let found = abi.survey(&[1], |call| {
        // The list of cards is the only buffer that is so large. Its words all become 1.
        let cards = call.buffers().filter(|buffer| buffer.len() > 1024);
        cards.for_each(|cards| cards.as_chunks_mut().0.fill(1_u32.to_le_bytes()));
        Ok(())
    });
    let mut gpus: Vec<Gpu> = found.unwrap();
    (gpus[0].instance, gpus[0].seen_minor) = (3, 5);
    Filter::new(abi, granted, gpus)
}

/// Whether the request was known, and of a size that the driver takes.
pub(super) fn run(input: &Input<'_>) -> bool {
    let [driver, grant, node] = input.choices.map(usize::from);
    let ((table, leases), grant) = (&DRIVERS[driver % DRIVERS.len()], grant % GRANTS.len());
    let lease = leases[grant].get_or_init(|| Lease::new(table, GRANTS[grant]));
    let caller = Caller { bytes: input.memory, ..Caller::default() };
    let decide = || lease.filter.decide(NODES[node % NODES.len()], input.ioctl, &caller);

    let decision = decide();
    let reads = caller.reads.take();
    assert!(reads.len() <= MAX_BUFFERS);
    assert!(reads.iter().all(|read| read.end - read.start <= MAX_BUFFER as u64));
    let was_read = |address: u64, size: usize| {
        reads.iter().any(|read| read.start <= address && address + size as u64 <= read.end)
    };
    let call = match decision.verdict {
        Verdict::Deny(denial, answer) => {
            if let Answer::Status { address, .. } = answer {
                assert!(was_read(address, 4), "{denial}");
            }
            return !reads.is_empty();
        }
        Verdict::Forward(call) | Verdict::InCaller(call) => call,
    };
    assert!(decision.needs.iter().any(|&one| lease.granted.has(one)), "{}", decision.request);
    assert!(lease.forwarded.iter().any(|numbers| numbers.contains(call.number())));
    assert!(call.fds().all(|fd| fd.number >= 0) && !call.clients().contains(&0));

    let writes = forward(call, 0x11, input.extra);
    assert!(writes.iter().all(|(address, bytes)| was_read(*address, bytes.len())));
    let (Verdict::Forward(again) | Verdict::InCaller(again)) = decide().verdict else {
        panic!("the same request got another verdict")
    };
    assert!(writes == forward(again, 0x22, input.extra), "the worker's numbers reach the caller");
    true
}

/// Runs a call in a worker whose addresses and descriptors are made of the byte `worker`.
fn forward(mut call: Call<'_>, worker: u8, answer: [u8; 16]) -> Vec<(u64, Vec<u8>)> {
    call.replace_fds(std::iter::repeat(Some(i32::from_le_bytes([worker; 4]))));
    call.link(|index, _| u64::from_le_bytes([worker; 8]) + index as u64);
    // The driver writes four bytes of its choice: a buffer, a place in it and a value for each.
    for &[buffer, low, high, value] in answer.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([low, high]));
        let byte = call.buffers().nth(buffer.into()).and_then(|buffer| buffer.get_mut(at));
        byte.into_iter().for_each(|byte| *byte = value);
    }
    call.finish().writes
}

/// Each row of the policy, as the oldest or the newest table lays it out.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let rows = Kind::ALL.into_iter().flat_map(|kind| kind.rules().iter().map(move |it| (kind, it)));
    let drivers = [DRIVERS.len() - 1, 0];
    rows.filter_map(|(kind, rule)| drivers.iter().find_map(|&at| seed(at, kind, rule))).collect()
}

fn seed(driver: usize, kind: Kind, rule: &Rule) -> Option<Vec<u8>> {
    let table = &DRIVERS[driver].0;
    let entry = table.entries(kind).get(rule.name())?;
    // A request with no struct has nothing to decode.
    let layout = &table.structs[rule.takes().or(entry.takes.as_deref())?];
    let escape = |name: &str| table.entries(Kind::Escape)[name].number;
    let mut memory = vec![0; PARAMETERS + layout.size.min(256)];
    let mut set = |layout: &Layout, values: &[(&str, u64)]| {
        for &(path, value) in values {
            let field = &layout.fields[path];
            memory[field.at..][..field.size].copy_from_slice(&value.to_le_bytes()[..field.size]);
        }
    };
    let (number, pointer) = (u64::from(entry.number), BASE + PARAMETERS as u64);
    let (escape, outer) = match kind {
        Kind::Escape | Kind::Uvm => (entry.number, layout),
        Kind::Control => {
            let outer = &table.structs["NVOS54_PARAMETERS"];
            set(outer, &[("cmd", number), ("params", pointer), ("paramsSize", layout.size as u64)]);
            (escape("NV_ESC_RM_CONTROL"), outer)
        }
        Kind::Class => {
            let outer = &table.structs["NVOS64_PARAMETERS"];
            set(outer, &[("hClass", number), ("pAllocParms", pointer)]);
            (escape("NV_ESC_RM_ALLOC"), outer)
        }
    };
    let is_uvm = kind == Kind::Uvm;
    let number = if is_uvm { escape } else { u32::try_from(outer.size).ok()? << 16 | escape };
    let input = Input {
        is_verbs: false,
        choices: [driver.try_into().ok()?, 0, is_uvm.into()],
        ioctl: Ioctl { number, argument: BASE },
        extra: [1, 0, 0, 1, 1, 4, 0, 2, 0, 16, 0, 1, 2, 0, 0, 9],
        memory: &memory,
    };
    Some(input.to_bytes())
}
