//! Which capability each verb needs. Allowing another is one more row.
//!
//! Names are the kernel's without their prefix, and a test holds each number to its header.

use super::request::{Field, Request};
use crate::Capability::{self, Verbs, VerbsDevx, VerbsQuery, VerbsRaw};
use crate::Denial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    /// An object and one of its methods.
    Method(u16, u16),
    /// A command of the older `write()` interface, wrapped in [`INVOKE_WRITE`].
    Write(u64),
}

/// A use of a verb that needs more than the verb does.
pub(super) struct Variant {
    pub(super) what: &'static str,
    pub(super) needs: Capability,
}

type Inspect = fn(&Request<'_>) -> Result<Option<Variant>, Denial>;

pub(super) struct Row {
    pub(super) key: Key,
    pub(super) name: &'static str,
    pub(super) needs: Capability,
    pub(super) variant: Option<Inspect>,
}

const fn method(object: u16, method: u16, name: &'static str, needs: Capability) -> Row {
    Row { key: Key::Method(object, method), name, needs, variant: None }
}

const fn write(command: u64, name: &'static str, needs: Capability) -> Row {
    Row { key: Key::Write(command), name, needs, variant: None }
}

impl Row {
    const fn unless(self, variant: Inspect) -> Self {
        Self { variant: Some(variant), ..self }
    }
}

/// Declares constants, and lists each with the C expression that it must equal.
macro_rules! abi {
    ($($name:ident: $type:ty = $value:literal, $c:literal;)*) => {
        $(pub(super) const $name: $type = $value;)*
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u64)] = &[$(($c, $value)),*];
    };
}

abi! {
    DEVICE: u16 = 0, "UVERBS_OBJECT_DEVICE";
    PD: u16 = 1, "UVERBS_OBJECT_PD";
    CQ: u16 = 3, "UVERBS_OBJECT_CQ";
    QP: u16 = 4, "UVERBS_OBJECT_QP";
    SRQ: u16 = 5, "UVERBS_OBJECT_SRQ";
    AH: u16 = 6, "UVERBS_OBJECT_AH";
    MR: u16 = 7, "UVERBS_OBJECT_MR";
    MW: u16 = 8, "UVERBS_OBJECT_MW";
    FLOW: u16 = 9, "UVERBS_OBJECT_FLOW";
    XRCD: u16 = 10, "UVERBS_OBJECT_XRCD";
    RWQ_IND_TBL: u16 = 11, "UVERBS_OBJECT_RWQ_IND_TBL";
    WQ: u16 = 12, "UVERBS_OBJECT_WQ";
    FLOW_ACTION: u16 = 13, "UVERBS_OBJECT_FLOW_ACTION";
    DM: u16 = 14, "UVERBS_OBJECT_DM";
    COUNTERS: u16 = 15, "UVERBS_OBJECT_COUNTERS";
    ASYNC_EVENT: u16 = 16, "UVERBS_OBJECT_ASYNC_EVENT";

    EX: u64 = 0x8000_0000, "IB_USER_VERBS_CMD_FLAG_EXTENDED";
    ATTR_CORE_IN: u16 = 0, "UVERBS_ATTR_CORE_IN";
    ATTR_WRITE_CMD: u16 = 2, "UVERBS_ATTR_WRITE_CMD";
    ATTR_UHW_IN: u16 = 0x1000, "UVERBS_ATTR_UHW_IN";
    ATTR_QP_TYPE: u16 = 9, "UVERBS_ATTR_CREATE_QP_TYPE";
    ATTR_QP_SOURCE_QPN: u16 = 11, "UVERBS_ATTR_CREATE_QP_SOURCE_QPN";

    QPT_RC: u64 = 2, "IB_UVERBS_QPT_RC";
    QPT_UC: u64 = 3, "IB_UVERBS_QPT_UC";
    QPT_UD: u64 = 4, "IB_UVERBS_QPT_UD";
    QPT_RAW_PACKET: u64 = 8, "IB_UVERBS_QPT_RAW_PACKET";
    QPT_XRC_INI: u64 = 9, "IB_UVERBS_QPT_XRC_INI";
    QPT_XRC_TGT: u64 = 10, "IB_UVERBS_QPT_XRC_TGT";
    QPT_DRIVER: u64 = 0xff, "IB_UVERBS_QPT_DRIVER";
    QP_SOURCE_QPN: u64 = 0x400, "IBV_QP_CREATE_SOURCE_QPN";
    QP_TYPE_AT: usize = 53, "offsetof(struct ib_uverbs_create_qp, qp_type)";
    EX_QP_TYPE_AT: usize = 45, "offsetof(struct ib_uverbs_ex_create_qp, qp_type)";
    EX_QP_FLAGS_AT: usize = 52, "offsetof(struct ib_uverbs_ex_create_qp, create_flags)";

    DRIVER_MLX5: u64 = 1, "RDMA_DRIVER_MLX5";
    MLX5_DEVX: u64 = 1, "MLX5_IB_ALLOC_UCTX_DEVX";
    MLX5_FLAGS_AT: usize = 8, "offsetof(struct mlx5_ib_alloc_ucontext_req_v2, flags)";
}

pub(super) const INVOKE_WRITE: Key = Key::Method(DEVICE, 0);

pub(super) const ROWS: &[Row] = &[
    method(DEVICE, 1, "INFO_HANDLES", Verbs),
    method(DEVICE, 2, "QUERY_PORT", VerbsQuery),
    method(DEVICE, 3, "GET_CONTEXT", VerbsQuery).unless(devx_context),
    method(DEVICE, 4, "QUERY_CONTEXT", VerbsQuery),
    method(DEVICE, 5, "QUERY_GID_TABLE", VerbsQuery),
    method(DEVICE, 6, "QUERY_GID_ENTRY", VerbsQuery),
    method(ASYNC_EVENT, 0, "ASYNC_EVENT_ALLOC", VerbsQuery),
    method(PD, 0, "PD_DESTROY", Verbs),
    method(CQ, 0, "CQ_CREATE", Verbs),
    method(CQ, 1, "CQ_DESTROY", Verbs),
    method(QP, 0, "QP_CREATE", Verbs).unless(raw_qp),
    method(QP, 1, "QP_DESTROY", Verbs),
    method(SRQ, 0, "SRQ_CREATE", Verbs),
    method(SRQ, 1, "SRQ_DESTROY", Verbs),
    method(AH, 0, "AH_DESTROY", Verbs),
    method(MR, 0, "DM_MR_REG", Verbs),
    method(MR, 1, "MR_DESTROY", Verbs),
    method(MR, 2, "ADVISE_MR", Verbs),
    method(MR, 3, "QUERY_MR", Verbs),
    method(MR, 4, "REG_DMABUF_MR", Verbs),
    method(MW, 0, "MW_DESTROY", Verbs),
    method(XRCD, 0, "XRCD_DESTROY", Verbs),
    method(DM, 0, "DM_ALLOC", Verbs),
    method(DM, 1, "DM_FREE", Verbs),
    method(FLOW, 0, "FLOW_DESTROY", VerbsRaw),
    method(FLOW_ACTION, 1, "FLOW_ACTION_DESTROY", VerbsRaw),
    method(RWQ_IND_TBL, 0, "RWQ_IND_TBL_DESTROY", VerbsRaw),
    method(WQ, 0, "WQ_CREATE", VerbsRaw),
    method(WQ, 1, "WQ_DESTROY", VerbsRaw),
    method(COUNTERS, 0, "COUNTERS_CREATE", VerbsRaw),
    method(COUNTERS, 1, "COUNTERS_DESTROY", VerbsRaw),
    method(COUNTERS, 2, "COUNTERS_READ", VerbsRaw),
    write(0, "CMD_GET_CONTEXT", VerbsQuery).unless(devx_context),
    write(1, "CMD_QUERY_DEVICE", VerbsQuery),
    write(2, "CMD_QUERY_PORT", VerbsQuery),
    write(3, "CMD_ALLOC_PD", Verbs),
    write(4, "CMD_DEALLOC_PD", Verbs),
    write(5, "CMD_CREATE_AH", Verbs),
    write(8, "CMD_DESTROY_AH", Verbs),
    write(9, "CMD_REG_MR", Verbs),
    write(11, "CMD_REREG_MR", Verbs),
    write(13, "CMD_DEREG_MR", Verbs),
    write(14, "CMD_ALLOC_MW", Verbs),
    write(16, "CMD_DEALLOC_MW", Verbs),
    write(17, "CMD_CREATE_COMP_CHANNEL", Verbs),
    write(18, "CMD_CREATE_CQ", Verbs),
    write(19, "CMD_RESIZE_CQ", Verbs),
    write(20, "CMD_DESTROY_CQ", Verbs),
    write(21, "CMD_POLL_CQ", Verbs),
    write(23, "CMD_REQ_NOTIFY_CQ", Verbs),
    write(24, "CMD_CREATE_QP", Verbs).unless(raw_qp_command),
    write(25, "CMD_QUERY_QP", Verbs),
    write(26, "CMD_MODIFY_QP", Verbs),
    write(27, "CMD_DESTROY_QP", Verbs),
    write(28, "CMD_POST_SEND", Verbs),
    write(29, "CMD_POST_RECV", Verbs),
    write(30, "CMD_ATTACH_MCAST", Verbs),
    write(31, "CMD_DETACH_MCAST", Verbs),
    write(32, "CMD_CREATE_SRQ", Verbs),
    write(33, "CMD_MODIFY_SRQ", Verbs),
    write(34, "CMD_QUERY_SRQ", Verbs),
    write(35, "CMD_DESTROY_SRQ", Verbs),
    write(36, "CMD_POST_SRQ_RECV", Verbs),
    write(37, "CMD_OPEN_XRCD", Verbs),
    write(38, "CMD_CLOSE_XRCD", Verbs),
    write(39, "CMD_CREATE_XSRQ", Verbs),
    write(40, "CMD_OPEN_QP", Verbs),
    write(EX | 1, "EX_CMD_QUERY_DEVICE", VerbsQuery),
    write(EX | 18, "EX_CMD_CREATE_CQ", Verbs),
    write(EX | 24, "EX_CMD_CREATE_QP", Verbs).unless(raw_qp_ex_command),
    write(EX | 26, "EX_CMD_MODIFY_QP", Verbs),
    write(EX | 50, "EX_CMD_CREATE_FLOW", VerbsRaw),
    write(EX | 51, "EX_CMD_DESTROY_FLOW", VerbsRaw),
    write(EX | 52, "EX_CMD_CREATE_WQ", VerbsRaw),
    write(EX | 53, "EX_CMD_MODIFY_WQ", VerbsRaw),
    write(EX | 54, "EX_CMD_DESTROY_WQ", VerbsRaw),
    write(EX | 55, "EX_CMD_CREATE_RWQ_IND_TBL", VerbsRaw),
    write(EX | 56, "EX_CMD_DESTROY_RWQ_IND_TBL", VerbsRaw),
    write(EX | 57, "EX_CMD_MODIFY_CQ", Verbs),
];

fn devx_context(request: &Request<'_>) -> Result<Option<Variant>, Denial> {
    let flags = Field { offset: MLX5_FLAGS_AT, size: 4 };
    let devx = request.driver == DRIVER_MLX5 && request.field(ATTR_UHW_IN, flags)? & MLX5_DEVX != 0;
    Ok(devx.then_some(Variant { what: "DEVX", needs: VerbsDevx }))
}

fn raw_qp(request: &Request<'_>) -> Result<Option<Variant>, Denial> {
    queue(request.constant(ATTR_QP_TYPE)?, request.has(ATTR_QP_SOURCE_QPN)?)
}

fn raw_qp_command(request: &Request<'_>) -> Result<Option<Variant>, Denial> {
    queue(request.field(ATTR_CORE_IN, Field { offset: QP_TYPE_AT, size: 1 })?, false)
}

fn raw_qp_ex_command(request: &Request<'_>) -> Result<Option<Variant>, Denial> {
    let flags = request.field(ATTR_CORE_IN, Field { offset: EX_QP_FLAGS_AT, size: 4 })?;
    queue(
        request.field(ATTR_CORE_IN, Field { offset: EX_QP_TYPE_AT, size: 1 })?,
        flags & QP_SOURCE_QPN != 0,
    )
}

/// The kernel guards both of these with CAP_NET_RAW, which a default container has.
fn queue(kind: u64, sends_as_another: bool) -> Result<Option<Variant>, Denial> {
    let what = match kind {
        QPT_RAW_PACKET => Some("raw packet"),
        QPT_RC | QPT_UC | QPT_UD | QPT_XRC_INI | QPT_XRC_TGT | QPT_DRIVER => {
            sends_as_another.then_some("source QPN")
        }
        _ => return Err(Denial::UnknownCommand),
    };
    Ok(what.map(|what| Variant { what, needs: VerbsRaw }))
}
