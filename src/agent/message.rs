//! What agents say to each other along a line, besides frames. Each message is about one grant: the
//! use of one region by one origin, which chooses its number.

use super::greeting::Refusal;
use super::handle::{Key, take};
use crate::memory::LoanTerms;
use crate::network::PeerId;
use crate::protocol::frame::{Header, Malformed};
use crate::transport::{Engine, Subject};

/// The routes besides `framed` that an origin would take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Wishes {
    pub mapped: bool,
    pub rdma: bool,
}

/// How an origin is to reach a region.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Means<'a> {
    Frames,
    /// Its file was sent ahead.
    File,
    /// By frames, but the kernel may read it too.
    Loan(LoanTerms),
    /// Its descriptor, and its owner's address on the network.
    Keys(&'a [u8], &'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Message<'a> {
    Open(Key, Wishes),
    Granted {
        len: u64,
        writable: bool,
        means: Means<'a>,
    },
    Refused(Refusal),
    Revoked,
    /// Nothing of the origin's is under way, or will be.
    Close,
}

impl<'a> Message<'a> {
    pub fn send(self, grant: u32, to: PeerId, transport: &mut Engine) {
        transport.send(to, Subject { topic: grant, tag: 0 }, &self.to_bytes());
    }

    /// Returns the grant too.
    pub fn read(header: Header, mut bytes: &'a [u8]) -> Result<(u32, Self), Malformed> {
        let message = Self::take(&mut bytes).filter(|_| bytes.is_empty() && header.flag == 0);
        Ok((header.channel, message.ok_or(Malformed)?))
    }

    pub fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Open(key, wishes) => {
                let mut bytes = vec![0, wishes.mapped.into(), wishes.rdma.into()];
                key.write(&mut bytes);
                bytes
            }
            Self::Granted { len, writable, means } => {
                let means = match means {
                    Means::Frames => vec![0],
                    Means::File => vec![1],
                    Means::Loan(LoanTerms { base, token_at, token }) => {
                        [&[3], [base, token_at, token].map(u64::to_le_bytes).as_flattened()]
                            .concat()
                    }
                    Means::Keys(descriptor, address) => {
                        [&[2][..], &(descriptor.len() as u32).to_le_bytes(), descriptor, address]
                            .concat()
                    }
                };
                [&[1, writable.into()][..], &len.to_le_bytes(), &means].concat()
            }
            Self::Refused(refusal) => vec![2, refusal as u8],
            Self::Revoked => vec![3],
            Self::Close => vec![4],
        }
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(match take(bytes)? {
            [0] => {
                let [mapped, rdma] = take(bytes)?.map(|wish| wish != 0);
                Self::Open(Key::read(bytes)?, Wishes { mapped, rdma })
            }
            [1] => {
                let (writable, len) = (take(bytes)? != [0], u64::from_le_bytes(take(bytes)?));
                let means = match take(bytes)? {
                    [0] => Means::Frames,
                    [1] => Means::File,
                    [2] => {
                        let descriptor = u32::from_le_bytes(take(bytes)?) as usize;
                        Means::Keys(bytes.split_off(..descriptor)?, std::mem::take(bytes))
                    }
                    [3] => {
                        let [base, token_at, token] =
                            [(); 3].map(|()| take(bytes).map(u64::from_le_bytes));
                        Means::Loan(LoanTerms { base: base?, token_at: token_at?, token: token? })
                    }
                    _ => return None,
                };
                isize::try_from(len).ok()?;
                Self::Granted { len, writable, means }
            }
            [2] => Self::Refused(Refusal::from_code(take::<1>(bytes)?[0])?),
            [3] => Self::Revoked,
            [4] => Self::Close,
            _ => return None,
        })
    }
}
