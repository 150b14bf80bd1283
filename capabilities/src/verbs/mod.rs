//! Verdicts on verbs. `table.rs` holds the policy; this applies it.

mod request;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::request::Request;
use self::table::{Key, Variant};
use crate::{Capabilities, Decision, Denial, Ioctl, Memory, Verdict};

/// `RDMA_VERBS_IOCTL`, which carries every verb.
pub(crate) const IOCTL: u32 = 0xc018_1b01;

pub(crate) fn decide(granted: Capabilities, ioctl: Ioctl, memory: &dyn Memory) -> Decision {
    let mut request = Cow::Borrowed("RDMA_VERBS_IOCTL");
    let verdict = check(granted, ioctl, memory, &mut request)
        .map_or_else(Verdict::Deny, |()| Verdict::InCaller);
    Decision { request, verdict }
}

/// `name` grows more exact as more of the request is understood.
fn check(
    granted: Capabilities,
    ioctl: Ioctl,
    memory: &dyn Memory,
    name: &mut Cow<'static, str>,
) -> Result<(), Denial> {
    if ioctl.number != IOCTL {
        *name = format!("ioctl {:#x}", ioctl.number).into();
        return Err(Denial::UnknownIoctl);
    }
    let request = Request::read(ioctl.argument, memory)?;
    let key = match Key::Method(request.object, request.method) {
        table::INVOKE_WRITE => Key::Write(request.constant(table::ATTR_WRITE_CMD)?),
        method => method,
    };
    let Some(row) = table::ROWS.iter().find(|row| row.key == key) else {
        let (numbers, denial) = match key {
            Key::Method(object, method) => {
                (format!("method {method:#x} of object {object:#x}"), Denial::UnknownMethod)
            }
            Key::Write(command) => (format!("write command {command:#x}"), Denial::UnknownCommand),
        };
        *name = numbers.into();
        return Err(denial);
    };
    *name = row.name.into();

    let require =
        |capability| granted.has(capability).then_some(()).ok_or(Denial::Lacks(capability));
    if let Some(Variant { what, needs }) =
        row.variant.map(|variant| variant(&request)).transpose()?.flatten()
    {
        *name = format!("{} ({what})", row.name).into();
        require(needs)?;
    }
    require(row.needs)
}
