//! Sets of ioctl numbers, or of other arguments, as a runtime's seccomp rule can name them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::lease::IoctlSet;

/// The numbers whose bits under the first field are the second field. Like the kernel, a mask
/// ignores the upper half of an ioctl's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mask(pub(super) u32, pub(super) u32);

impl Mask {
    pub(super) const ALL: Self = Self(0, 0);

    /// Masks that hold just the numbers of `sets`, with none inside another.
    pub(crate) fn of_ioctls<'a>(sets: impl IntoIterator<Item = &'a IoctlSet>) -> Vec<Self> {
        let split = |&IoctlSet { mask, value, any_of }| {
            let bits = (0..u32::BITS).map(|at| 1 << at).filter(move |bit| any_of & bit != 0);
            bits.chain((any_of == 0).then_some(0)).map(move |bit| Self(mask | bit, value | bit))
        };
        let all: BTreeSet<Self> = sets.into_iter().flat_map(split).collect();
        let is_within_another = |one: &Self| all.iter().any(|it| it != one && it.contains(*one));
        all.iter().copied().filter(|one| !is_within_another(one)).collect()
    }

    pub(super) const fn exactly(number: u32) -> Self {
        Self(u32::MAX, number)
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        (self.1 ^ other.1) & self.0 & other.0 == 0
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self.0 & !other.0 == 0 && self.overlaps(other)
    }

    pub(super) fn and(self, other: Self) -> Option<Self> {
        self.overlaps(other).then_some(Self(self.0 | other.0, self.1 | other.1))
    }

    pub(super) fn without(mut self, other: Self) -> Vec<Self> {
        if !self.overlaps(other) {
            return vec![self];
        }
        let bits = other.0 & !self.0;
        let piece = |bit: u32| {
            self = Self(self.0 | bit, self.1 | other.1 & bit);
            Self(self.0, self.1 ^ bit)
        };
        (0..u32::BITS).map(|at| 1 << at).filter(|bit| bits & bit != 0).map(piece).collect()
    }

    pub(super) fn shifted(self, bits: u32) -> Self {
        Self(self.0 << bits, self.1 << bits)
    }

    /// A few masks over one byte that hold just the values that are `wanted`.
    pub(super) fn cover(wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        Self::cover_within(&wanted, &wanted)
    }

    /// The same, where the masks may also hold other values that are `allowed`. Each mask becomes
    /// a rule, and libseccomp's time grows faster than their number.
    pub(super) fn cover_within(
        wanted: impl Fn(u32) -> bool,
        allowed: impl Fn(u32) -> bool,
    ) -> Vec<Self> {
        let (wanted, allowed) = (ByteSet::of(wanted), ByteSet::of(allowed));
        // Every mask with its members, made by fixing or freeing one bit at a time.
        let mut fitting = vec![(Self::ALL, ByteSet::of(|_| true))];
        for bit in (0..8).map(|at| 1 << at) {
            let set = ByteSet::of(|value| value & bit != 0);
            for (Self(bits, value), members) in fitting.clone() {
                fitting.push((Self(bits | bit, value), members.without(set)));
                fitting.push((Self(bits | bit, value | bit), members.and(set)));
            }
        }
        fitting.retain(|(_, members)| members.without(allowed).len() == 0);
        fitting.sort_by_key(|(mask, _)| Reverse(*mask));

        let (mut left, mut chosen) = (wanted, Vec::new());
        let gain = |members: ByteSet, left| members.and(left).len();
        while let Some(&best) = fitting.iter().max_by_key(|it| gain(it.1, left))
            && gain(best.1, left) > 0
        {
            left = left.without(best.1);
            chosen.push(best);
        }
        // Later masks may have made an earlier one needless.
        for index in (0..chosen.len()).rev() {
            let one = chosen.remove(index);
            if chosen.iter().fold(wanted, |left, it| left.without(it.1)).len() > 0 {
                chosen.insert(index, one);
            }
        }
        chosen.into_iter().map(|(mask, _)| mask).collect()
    }
}

/// Some of a byte's values.
#[derive(Clone, Copy)]
struct ByteSet([u128; 2]);

impl ByteSet {
    fn of(has: impl Fn(u32) -> bool) -> Self {
        Self([0, 128].map(|first| (0..128).map(|at| u128::from(has(first + at)) << at).sum()))
    }

    fn and(self, other: Self) -> Self {
        Self([self.0[0] & other.0[0], self.0[1] & other.0[1]])
    }

    fn without(self, other: Self) -> Self {
        self.and(Self(other.0.map(|half| !half)))
    }

    fn len(self) -> u32 {
        self.0[0].count_ones() + self.0[1].count_ones()
    }
}

#[test]
fn a_cover_and_a_difference_are_exact() {
    let has = |masks: &[Mask], value| masks.iter().any(|mask| mask.contains(Mask::exactly(value)));
    let wanted = |value: u32| value % 7 != 3 && !(200..219).contains(&value);
    let (cover, hole) = (Mask::cover(wanted), Mask(0x3c, 0x14));
    let rest = Mask(0x81, 0x80).without(hole);
    for value in 0..256 {
        assert_eq!(has(&cover, value), wanted(value));
        assert_eq!(has(&rest, value), value & 0x81 == 0x80 && value & 0x3c != 0x14);
    }
}
