//! A request from `/dev/cuse`, and the reply that it gets.

#[path = "../../../cused/src/transport/cuse/wire.rs"]
mod wire;

use nix::errno::Errno;
use nix::poll::PollFlags;
use topology::DeviceNumber;

use self::wire::{BUFFER_SIZE, CuseReply, CuseRequest, Operation};

/// One request of each opcode that the kernel sends, with no two bytes alike.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let request = |opcode: u32| {
        let start = [72, opcode].into_iter().flat_map(u32::to_ne_bytes);
        start.chain(9..73).collect()
    };
    [14, 15, 16, 18, 20, 36, 39, 40, 4096].map(request).into()
}

pub(crate) fn run(input: &[u8]) -> bool {
    let input = &input[..input.len().min(BUFFER_SIZE)];
    let Some(request) = CuseRequest::parse(input) else { return false };
    // A request that is cut short is refused, or means the same.
    for length in 0..input.len().min(128) {
        if let Some(cut) = CuseRequest::parse(&input[..length]) {
            assert_eq!((&cut.operation, cut.thread), (&request.operation, request.thread));
        }
    }

    let unique = &input[8..16];
    let reply = match request.operation {
        Operation::Init => {
            let number = DeviceNumber { major: 0, minor: request.thread.as_raw().cast_unsigned() };
            check(&request.introduce("node", number), unique, 72 + "DEVNAME=node\0".len());
            return true;
        }
        Operation::Open { flags } => {
            (Ok(CuseReply::Opened(wire::Handle(flags.unsigned_abs().into()))), 16)
        }
        Operation::Ioctl(_, ioctl) => (Ok(CuseReply::Returned(ioctl.number.cast_signed())), 16),
        Operation::Poll(_, waiter) => {
            waiter.into_iter().for_each(|waiter| check(&waiter.wake(), &[0; 8], 8));
            (Ok(CuseReply::Polled(PollFlags::all())), 8)
        }
        Operation::Release(_) => (Ok(CuseReply::Done), 0),
        Operation::Read | Operation::Write | Operation::Other => (Err(Errno::ENOSYS), 0),
        Operation::Interrupt => return true,
    };
    check(&request.answer(reply.0), unique, reply.1);
    true
}

/// The kernel refuses a message of another size, or for another request.
fn check(message: &[u8], unique: &[u8], body: usize) {
    let stated = u32::from_ne_bytes(*message.first_chunk().unwrap()) as usize;
    assert_eq!((stated, message.len(), &message[8..16]), (16 + body, 16 + body, unique));
}
