//! The answer to a request.

use std::borrow::Cow;
use std::fmt;

use super::Call;
use crate::Capability;

/// A verdict, and what the log and an audit want to know of the request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decision<'a> {
    /// The driver's name for the request, or its number if it has none here.
    pub request: Cow<'a, str>,
    /// The capabilities of which any one allows it. None does if it is unknown.
    pub needs: &'static [Capability],
    /// The verdict on the request.
    pub verdict: Verdict<'a>,
}

/// The filter's decision on one of NVIDIA's ioctls.
#[derive(Debug)]
pub enum Verdict<'a> {
    /// The request never reaches the driver, and the caller gets this answer.
    Deny(Denial, Answer),
    /// The worker runs this copy of it, which the caller can no longer change.
    Forward(Call<'a>),
    /// The caller's own thread runs the request, as that pins its memory or the isolation is
    /// direct, once the clients that this copy names are proven.
    InCaller(Call<'a>),
}

/// Why a request is denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    /// Any of these capabilities would allow the request.
    Lacks(&'static [Capability]),
    /// No row of the policy has the request.
    Unknown,
    /// The request's row does not fit this driver's struct.
    Withheld,
    /// The request names a GPU outside the lease.
    ForeignGpu,
    /// The request names a MIG instance outside the lease.
    ForeignInstance,
    /// The request names a client that no open file of the lease holds.
    ForeignClient,
    /// The request cannot work over CUSE alone.
    NeedsProfile,
    /// The request's size, or a length in it, is not one that the driver takes.
    Size,
    /// The request has this size, and the table, which was made from another release, has another.
    UnlistedSize(usize),
    /// This field asks for something that cannot be forwarded.
    Field(&'static str),
    /// The request points to memory that the caller does not have.
    Unreadable,
    /// The request acts on its caller's own address space.
    NeedsDirect,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lacks(any) => {
                let names: Vec<String> = any.iter().map(Capability::to_string).collect();
                return write!(f, "it needs the capability {}", names.join(" or "));
            }
            Self::Field(name) => return write!(f, "no capability allows that value of {name}"),
            Self::UnlistedSize(size) => {
                return write!(
                    f,
                    "its size, {size} bytes, disagrees with the table, which is another \
                     release's; make this driver's with `cused nvidia-table --fetch`"
                );
            }
            Self::Unknown => "it is unknown, so no capability allows it",
            Self::Withheld => "this driver has changed its struct; `cused doctor` says how",
            Self::ForeignGpu => "it names a GPU outside the lease",
            Self::ForeignInstance => "it names a MIG instance outside the lease",
            Self::ForeignClient => "it names a client that is not the lease's",
            Self::NeedsProfile => {
                "CUSE alone cannot carry it, and the container lacks gpugate's seccomp profile"
            }
            Self::NeedsDirect => {
                "it is for pageable memory, by ATS or HMM, which needs --isolation direct \
                 (in a configuration, `isolation: direct`)"
            }
            Self::Size => "its size is wrong",
            Self::Unreadable => "its memory cannot be read",
        })
    }
}

/// A refusal in the driver's own manner. Libraries fall back on seeing these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The ioctl fails.
    Errno(i32),
    /// The ioctl succeeds, and leaves a status in the caller's struct.
    Status {
        /// The status field's address in the caller.
        address: u64,
        /// One of NVIDIA's `NV_ERR_` codes.
        status: u32,
    },
}
