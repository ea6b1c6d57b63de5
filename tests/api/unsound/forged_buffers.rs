use onesided::{Owned, Sink, Source};

struct Bytes([u8; 8]);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Bytes {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

// A get would write through a shared reference.
impl<'a> Sink<'a, u8> for &'a Bytes {}

// A put would read a buffer whose borrow has ended.
impl Source<'static, u8> for &mut Bytes {}

// So would a request.
impl Owned<u8> for &Bytes {
    type Buffer = ();

    fn into_buffer(self) {}
}

fn main() {}
