//! The uses of a verb that need more than the verb does.
//!
//! Whatever is read here must be sealed, so the preload's `verbs/shape.rs` lists the same fields.

use super::abi::*;
use super::request::{Field, VerbCall};
use crate::Capability::{self, VerbsDevx, VerbsRaw};
use crate::Denial;

pub(super) struct Variant {
    pub(super) what: &'static str,
    pub(super) needs: Capability,
}

type Found = Result<Option<Variant>, Denial>;
pub(super) type Inspect = fn(&VerbCall<'_>) -> Found;

pub(super) fn devx_context(request: &VerbCall<'_>) -> Found {
    let flags = Field { offset: MLX5_FLAGS_AT, size: 4 };
    let devx =
        request.driver == DRIVER_MLX5 && request.field(ATTR_UHW_IN, flags)? & MLX5_FLAG_DEVX != 0;
    Ok(devx.then_some(Variant { what: "DEVX", needs: VerbsDevx }))
}

/// Here a source QPN takes effect by being present, so there is no neutral value to seal. Only UD
/// queues can have one: mlx5 refuses it on any other, and no other driver knows it.
pub(super) fn raw_qp(request: &VerbCall<'_>) -> Found {
    let kind = request.constant(ATTR_QP_TYPE)?;
    let sends_as_another = kind == QPT_UD
        && match request.has(ATTR_QP_SOURCE_QPN) {
            Err(Denial::Unsealed { .. }) if request.policy.granted.has(VerbsRaw) => false,
            Err(Denial::Unsealed { .. }) => return Err(Denial::Unsealable),
            known => known?,
        };
    queue(request, kind, sends_as_another)
}

pub(super) fn raw_qp_command(request: &VerbCall<'_>) -> Found {
    queue(request, request.field(ATTR_CORE_IN, Field { offset: QP_TYPE_AT, size: 1 })?, false)
}

pub(super) fn raw_qp_ex_command(request: &VerbCall<'_>) -> Found {
    let kind = request.field(ATTR_CORE_IN, Field { offset: EX_QP_TYPE_AT, size: 1 })?;
    let flags = request.field(ATTR_CORE_IN, Field { offset: EX_QP_FLAGS_AT, size: 4 })?;
    queue(request, kind, flags & QP_SOURCE_QPN != 0)
}

/// The kernel guards these with no more than CAP_NET_RAW, which a default container has.
fn queue(request: &VerbCall<'_>, kind: u64, sends_as_another: bool) -> Found {
    let what = match kind {
        QPT_RAW_PACKET => Some("raw packet"),
        QPT_UC if request.policy.privileged_uc => Some("UC"),
        QPT_RC | QPT_UC | QPT_UD | QPT_XRC_INI | QPT_XRC_TGT | QPT_DRIVER => {
            sends_as_another.then_some("source QPN")
        }
        _ => return Err(Denial::UnknownCommand),
    };
    Ok(what.map(|what| Variant { what, needs: VerbsRaw }))
}
