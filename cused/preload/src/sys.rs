//! System calls. They go through `syscall`, which is no cancellation point and which no other
//! preload is likely to wrap.

use core::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use core::ptr;

macro_rules! numbers {
    ($($name:ident = $x86_64:literal, $aarch64:literal;)*) => {$(
        #[cfg(target_arch = "x86_64")]
        pub(crate) const $name: c_long = $x86_64;
        #[cfg(target_arch = "aarch64")]
        pub(crate) const $name: c_long = $aarch64;
    )*};
}

numbers! {
    CLOSE = 3, 57;
    CONNECT = 42, 203;
    FCNTL = 72, 25;
    FSTAT = 5, 80;
    FTRUNCATE = 77, 46;
    FUTEX = 202, 98;
    GETDENTS64 = 217, 61;
    GETSOCKNAME = 51, 204;
    GETSOCKOPT = 55, 209;
    IOCTL = 16, 29;
    MADVISE = 28, 233;
    MEMFD_CREATE = 319, 279;
    MMAP = 9, 222;
    MSEAL = 462, 462;
    MUNMAP = 11, 215;
    NEWFSTATAT = 262, 79;
    OPENAT = 257, 56;
    PRLIMIT = 302, 261;
    PWRITE = 18, 68;
    READ = 0, 63;
    READLINKAT = 267, 78;
    RECVFROM = 45, 207;
    RT_SIGPROCMASK = 14, 135;
    SENDTO = 44, 206;
    SOCKET = 41, 198;
    STATX = 332, 291;
}

pub(crate) const AT_FDCWD: usize = (-100_isize).cast_unsigned();
pub(crate) const EPERM: c_int = 1;
pub(crate) const EINTR: c_int = 4;
pub(crate) const EACCES: c_int = 13;
pub(crate) const EFAULT: c_int = 14;
pub(crate) const EFBIG: c_int = 27;
pub(crate) const ENOSYS: c_int = 38;

/// A call's result, or its errno.
pub(crate) type Result<T = usize> = core::result::Result<T, c_int>;

const SMALLEST_PAGE: usize = 4096;

type SignalSet = [u64; 16];

// All in glibc since 2.17.
unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
    pub(crate) fn __write(fd: c_int, buffer: *const c_void, count: usize) -> isize;
    fn clock_gettime(clock: c_int, time: *mut [usize; 2]) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    pub(crate) safe fn getpagesize() -> c_int;
    fn sigprocmask(how: c_int, new: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

pub(crate) fn errno() -> c_int {
    // SAFETY: errno is this thread's.
    unsafe { *__errno_location() }
}

pub(crate) fn set_errno(errno: c_int) {
    // SAFETY: errno is this thread's.
    unsafe { *__errno_location() = errno };
}

pub(crate) fn is_set(variable: &CStr) -> bool {
    // SAFETY: the name ends in a NUL.
    !unsafe { getenv(variable.as_ptr()) }.is_null()
}

/// # Safety
/// `start` must lead to a NUL, and the bytes must outlive their use.
pub(crate) unsafe fn until_nul<'a>(start: *const u8) -> &'a [u8] {
    // SAFETY: the caller's promise. Volatile, or this would be compiled into a call to `strlen`.
    unsafe {
        let length = (0..usize::MAX).take_while(|&at| start.add(at).read_volatile() != 0).count();
        core::slice::from_raw_parts(start, length)
    }
}

/// Gives a result as libc would: errno changes only on failure.
#[allow(clippy::cast_possible_truncation, reason = "these calls return an int")]
pub(crate) fn finish(work: impl FnOnce() -> Result) -> c_int {
    let before = errno();
    let result = work();
    set_errno(result.err().unwrap_or(before));
    result.map_or(-1, |value| value.cast_signed() as c_int)
}

/// # Safety
/// That of the call. Arguments that are left out are 0.
pub(crate) unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) };
    usize::try_from(result).map_err(|_| errno())
}

/// The monotonic clock's seconds and nanoseconds.
pub(crate) fn now() -> [usize; 2] {
    let mut time = [0; 2];
    // SAFETY: the array is a `struct timespec`.
    unsafe { clock_gettime(1, &raw mut time) };
    time
}

/// A descriptor, as an argument.
pub(crate) fn descriptor(fd: c_int) -> usize {
    fd.cast_unsigned() as usize
}

/// # Safety
/// That of `ioctl(2)`.
#[allow(clippy::cast_possible_truncation, reason = "both architectures have 64 bits")]
pub(crate) unsafe fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> Result {
    // SAFETY: the caller's promise.
    unsafe { call(IOCTL, [descriptor(fd), request as usize, argument]) }
}

/// Holds signals during `work`. A trapped call can be interrupted, and the driver's own cannot, so
/// its callers do not expect EINTR. It also keeps a handler from waiting for its own thread's lock.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    holding(&[u64::MAX; 16], work)
}

/// The same, but SIGHUP, SIGINT, SIGQUIT and SIGTERM still arrive, and so can end the process.
pub(crate) fn terminable<T>(work: impl FnOnce() -> T) -> T {
    const HELD: SignalSet = {
        let mut all = [u64::MAX; 16];
        all[0] = !(0b111 | 1 << 14);
        all
    };
    holding(&HELD, work)
}

fn holding<T>(signals: &SignalSet, work: impl FnOnce() -> T) -> T {
    const SIG_BLOCK: c_int = 0;
    const SIG_SETMASK: c_int = 2;
    let mut old: SignalSet = [0; 16];
    // SAFETY: both sets are as large as glibc's.
    unsafe { sigprocmask(SIG_BLOCK, signals, &raw mut old) };
    let result = work();
    // SAFETY: as above.
    unsafe { sigprocmask(SIG_SETMASK, &raw const old, ptr::null_mut()) };
    result
}

/// Has the kernel touch a word on each page of a range, so that a bad pointer is an error and not
/// a crash. While signals are held, blocking more of them changes nothing, and is the quickest call
/// that reads a word or writes one.
unsafe fn probe(
    address: usize,
    length: usize,
    word_as: impl Fn(usize) -> [usize; 2],
) -> Result<()> {
    const SIG_BLOCK: usize = 0;
    let last = address.checked_add(length - 1).filter(|_| address != 0).ok_or(EFAULT)?;
    let later =
        (address / SMALLEST_PAGE..last / SMALLEST_PAGE).map(|page| (page + 1) * SMALLEST_PAGE);
    for byte in [address].into_iter().chain(later) {
        let [new, old] = word_as(byte.min(last.saturating_sub(7)).max(address));
        // SAFETY: the caller's promise.
        unsafe { call(RT_SIGPROCMASK, [SIG_BLOCK, new, old, 8]) }?;
    }
    Ok(())
}

/// Fills `into` from an address that the program gave.
///
/// # Safety
/// Any bytes must make a valid `T`, which is empty or has at least eight. Signals must be held.
pub(crate) unsafe fn read<T: ?Sized>(address: usize, into: &mut T) -> Result<()> {
    let length = size_of_val(into);
    if length != 0 {
        // SAFETY: the caller's promise, and the kernel's word that the range can be read.
        unsafe {
            probe(address, length, |word| [word, 0])?;
            ptr::from_mut(into).cast::<u8>().copy_from_nonoverlapping(address as _, length);
        }
    }
    Ok(())
}

/// The same, where the byte before `address` has been read, so that its page needs no probe.
///
/// # Safety
/// That of [`read`].
pub(crate) unsafe fn read_on<T: ?Sized>(address: usize, into: &mut T) -> Result<()> {
    let length = size_of_val(into);
    if (address - 1) % SMALLEST_PAGE + length >= SMALLEST_PAGE {
        // SAFETY: the caller's promise.
        return unsafe { read(address, into) };
    }
    // SAFETY: the range is on a page that can be read.
    unsafe { ptr::from_mut(into).cast::<u8>().copy_from_nonoverlapping(address as _, length) };
    Ok(())
}

/// # Safety
/// The program must expect `address` to be written, with at least eight bytes. Signals must be held.
pub(crate) unsafe fn write<T: Copy>(address: usize, from: &T) -> Result<()> {
    // SAFETY: the caller's promise, and the kernel's word that the range can be written.
    unsafe {
        probe(address, size_of::<T>(), |word| [0, word])?;
        (address as *mut T).write_unaligned(*from);
    }
    Ok(())
}

/// A prefix and a number, and then at least one NUL.
pub(crate) fn numbered<const N: usize>(prefix: &[u8], number: usize) -> [u8; N] {
    let mut text = [0; N];
    let places = (0..=number.checked_ilog10().unwrap_or(0)).rev();
    let digits = places.filter_map(|place| b"0123456789".get(number / 10_usize.pow(place) % 10));
    text.iter_mut().take(N - 1).zip(prefix.iter().chain(digits)).for_each(|(to, from)| *to = *from);
    text
}

/// The path of a descriptor's link, with its NUL.
pub(crate) fn link_to(fd: usize) -> [u8; 32] {
    numbered(b"/proc/thread-self/fd/", fd)
}

/// A descriptor that is closed when this is dropped.
pub(crate) struct File(pub(crate) usize);

impl File {
    /// Opens the path that the parts make up, for reading.
    pub(crate) fn open(path: &[&[u8]]) -> Result<Self> {
        const O_RDONLY_CLOEXEC: usize = 0o2_000_000;
        Self::open_with(path, O_RDONLY_CLOEXEC)
    }

    pub(crate) fn open_with(path: &[&[u8]], flags: usize) -> Result<Self> {
        let mut whole = [0_u8; 128];
        whole[..127]
            .iter_mut()
            .zip(path.iter().copied().flatten())
            .for_each(|(to, from)| *to = *from);
        // SAFETY: the path ends in a NUL.
        unsafe { call(OPENAT, [AT_FDCWD, whole.as_ptr() as usize, flags]) }.map(Self)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { call(CLOSE, [self.0]) };
    }
}
