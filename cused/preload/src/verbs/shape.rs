//! The part of a verb that its verdict rests on, as `capabilities/src/verbs/variants.rs` reads it.
//!
//! Handles and addresses stay out of it, so that a job's requests come in few shapes.

use core::{ptr, slice};

use super::{ATTR_CORE_IN, ATTR_WRITE_CMD, Attribute, Header, size_with};
use crate::pages::{self, Content};
use crate::sys;

/// An object and one of its methods.
const INVOKE_WRITE: (u16, u16) = (0, 0);
const GET_CONTEXT: (u16, u16) = (0, 3);
const QP_CREATE: (u16, u16) = (4, 0);

const CMD_GET_CONTEXT: usize = 0;
const CMD_CREATE_QP: usize = 24;
const EX_CMD_CREATE_QP: usize = 0x8000_0018;
const ATTR_QP_TYPE: u16 = 9;
const ATTR_UHW_IN: u16 = 0x1000;
const DRIVER_MLX5: u32 = 1;

/// An attribute that is a struct, and where its first deciding field lies.
const MLX5_CONTEXT_FLAGS: (u16, usize) = (ATTR_UHW_IN, 8);
const QP_TYPE: (u16, usize) = (ATTR_CORE_IN, 53);
const EX_QP_TYPE: (u16, usize) = (ATTR_CORE_IN, 45);

/// Four times the largest of those structs.
const MAX_STRUCT: usize = 256;
const _: () = assert!(MAX_STRUCT <= pages::MARGIN);

#[repr(C)]
#[derive(Clone, Copy)]
struct Front {
    header: Header,
    attributes: [Attribute; 2],
}

impl AsRef<[u8]> for Front {
    /// The header, and the attributes that are in use.
    fn as_ref(&self) -> &[u8] {
        let used = self.attributes.iter().take_while(|one| **one != UNUSED).count();
        // SAFETY: it has no padding, and is at least that long.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_with(used)) }
    }
}

const UNUSED: Attribute = Attribute { id: u16::MAX, length: 0, flags: 0, reserved: 0, data: 0 };

pub(super) struct Shape {
    front: Front,
    /// Which attribute points to `bytes`, if one does.
    pointer: Option<usize>,
    bytes: [u8; MAX_STRUCT],
    length: usize,
    /// How many of them come before the sealed page.
    head: usize,
}

impl Shape {
    /// `None` if the request is damaged.
    pub(super) fn of(header: Header, attributes: &[Attribute]) -> Option<Self> {
        let method = (header.object, header.method);
        let mut shape = Self {
            front: Front { header, attributes: [UNUSED; 2] },
            pointer: None,
            bytes: [0; MAX_STRUCT],
            length: 0,
            head: 0,
        };
        let constant = match method {
            INVOKE_WRITE => Some(only(attributes, ATTR_WRITE_CMD)??),
            QP_CREATE => Some(only(attributes, ATTR_QP_TYPE)??),
            _ => None,
        };
        let deciding = match (method, constant.map(|constant| constant.data)) {
            (GET_CONTEXT, _) | (INVOKE_WRITE, Some(CMD_GET_CONTEXT)) => {
                (header.driver == DRIVER_MLX5).then_some(MLX5_CONTEXT_FLAGS)
            }
            (INVOKE_WRITE, Some(CMD_CREATE_QP)) => Some(QP_TYPE),
            (INVOKE_WRITE, Some(EX_CMD_CREATE_QP)) => Some(EX_QP_TYPE),
            _ => None,
        };
        shape.front.attributes[0] = constant.unwrap_or(UNUSED);
        if let Some((id, offset)) = deciding {
            shape.seal_struct(constant.is_some().into(), only(attributes, id)?, id, offset)?;
        }
        Some(shape)
    }

    fn seal_struct(
        &mut self,
        index: usize,
        found: Option<Attribute>,
        id: u16,
        offset: usize,
    ) -> Option<()> {
        // An absent one could be added after the check. An empty one means the same, and cannot.
        let attribute = found.unwrap_or_else(|| {
            self.front.header.count += 1;
            self.front.header.length += 16;
            Attribute { id, ..UNUSED }
        });
        *self.front.attributes.get_mut(index)? = attribute;
        // A shorter struct travels in place of its pointer.
        if usize::from(attribute.length) > size_of_val(&attribute.data) {
            self.pointer = Some(index);
            self.length = attribute.length.into();
            self.head = offset.min(self.length);
            // SAFETY: they are only bytes.
            unsafe { sys::read(attribute.data, self.bytes.get_mut(..self.length)?) }.ok()?;
        }
        Some(())
    }

    pub(super) fn seals(&self, attribute: &Attribute) -> bool {
        self.front.attributes.iter().any(|one| *one != UNUSED && one.id == attribute.id)
    }

    /// Of the header and the sealed attributes.
    pub(super) fn sealed_size(&self) -> usize {
        self.front.as_ref().len()
    }

    /// What must lie just before the sealed page.
    pub(super) fn unsealed_head(&self) -> &[u8] {
        self.bytes.get(..self.head).unwrap_or_default()
    }
}

impl Content for Shape {
    fn start(&self) -> &[u8] {
        self.bytes.get(self.head..self.length).unwrap_or_default()
    }

    fn end(&self, page: usize) -> impl AsRef<[u8]> {
        let mut front = self.front;
        if let Some(pointer) = self.pointer.and_then(|index| front.attributes.get_mut(index)) {
            pointer.data = page - self.head;
        }
        front
    }
}

/// The attribute with this id, if there is one. `None` if there are more.
fn only(attributes: &[Attribute], id: u16) -> Option<Option<Attribute>> {
    let mut found = attributes.iter().filter(|one| one.id == id).copied();
    let first = found.next();
    found.next().is_none().then_some(first)
}
