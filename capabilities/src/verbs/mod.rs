//! Verdicts on verbs. `table.rs` holds the policy; this applies it.

mod abi;
#[cfg(test)]
mod header_tests;
mod request;
mod table;
#[cfg(test)]
mod tests;
mod variants;

use std::borrow::Cow;

use self::request::VerbCall;
use self::table::Key;
use self::variants::Variant;
use crate::{Decision, Denial, Ioctl, Memory, Policy, Verdict};

/// `RDMA_VERBS_IOCTL`, which carries every verb.
pub(crate) const IOCTL: u32 = 0xc018_1b01;

pub(crate) fn decide(policy: Policy, ioctl: Ioctl, memory: &dyn Memory) -> Decision {
    let mut request = Cow::Borrowed("RDMA_VERBS_IOCTL");
    // The first look can only deny. It is cheap, names the request, and finds what no seal cures.
    let mut result = check(policy.unsealed(), ioctl, memory, &mut request);
    if result.is_ok() && !policy.allow_unsealed {
        result = check(policy, ioctl, memory, &mut request);
    }
    Decision { request, verdict: result.map_or_else(Verdict::Deny, |()| Verdict::InCaller) }
}

/// `name` grows more exact as more of the request is understood.
fn check(
    policy: Policy,
    ioctl: Ioctl,
    memory: &dyn Memory,
    name: &mut Cow<'static, str>,
) -> Result<(), Denial> {
    if ioctl.number != IOCTL {
        *name = format!("ioctl {:#x}", ioctl.number).into();
        return Err(Denial::UnknownIoctl);
    }
    let request = VerbCall::read(policy, ioctl.argument, memory)?;
    let key = match Key::Method(request.object, request.method) {
        table::INVOKE_WRITE => Key::Write(request.constant(abi::ATTR_WRITE_CMD)?),
        method => method,
    };
    let found = table::TABLES
        .iter()
        .filter(|table| table.driver.is_none_or(|driver| driver == request.driver))
        .find_map(|table| Some((table.prefix, table.rows.iter().find(|row| row.key == key)?)));
    let Some((prefix, row)) = found else {
        let (numbers, denial) = match key {
            Key::Method(object, method) => {
                (format!("method {method:#x} of object {object:#x}"), Denial::UnknownMethod)
            }
            Key::Write(command) => (format!("write command {command:#x}"), Denial::UnknownCommand),
        };
        *name = numbers.into();
        return Err(denial);
    };
    *name = format!("{prefix}{}", row.name).into();

    let require =
        |capability| policy.granted.has(capability).then_some(()).ok_or(Denial::Lacks(capability));
    if let Some(Variant { what, needs }) =
        row.variant.map(|variant| variant(&request)).transpose()?.flatten()
    {
        *name = format!("{name} ({what})").into();
        require(needs)?;
    }
    require(row.needs)
}
