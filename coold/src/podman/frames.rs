//! Container output, which Podman sends in frames with an 8-byte header.

use std::collections::VecDeque;

const HEADER: usize = 8;

/// Keeps the last `limit` bytes of output, however much is fed to it.
pub struct Tail {
    limit: usize,
    kept: VecDeque<u8>,
    header: Vec<u8>,
    left_in_frame: usize,
}

impl Tail {
    pub fn new(limit: usize) -> Self {
        Self { limit, kept: VecDeque::new(), header: Vec::with_capacity(HEADER), left_in_frame: 0 }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let wanted = if self.left_in_frame > 0 { self.left_in_frame } else { HEADER - self.header.len() };
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.left_in_frame > 0 {
                self.left_in_frame -= part.len();
                self.kept.extend(part);
                self.kept.drain(..self.kept.len().saturating_sub(self.limit));
            } else {
                self.header.extend(part);
                if let [_, _, _, _, a, b, c, d] = self.header[..] {
                    self.left_in_frame = u32::from_be_bytes([a, b, c, d]) as usize;
                    self.header.clear();
                }
            }
        }
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&Vec::from(self.kept)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_tail_is_the_same_however_the_stream_is_cut(
            lines in prop::collection::vec("[ -~]{0,40}", 0..20), chunk in 1..64_usize, limit in 0..400_usize,
        ) {
            let frame = |line: &String| [&[1, 0, 0, 0], &(line.len() as u32).to_be_bytes(), line.as_bytes()].concat();
            let stream: Vec<u8> = lines.iter().flat_map(frame).collect();
            let mut tail = Tail::new(limit);
            stream.chunks(chunk).for_each(|bytes| tail.feed(bytes));
            let all = lines.concat();
            prop_assert_eq!(tail.into_text(), &all[all.len().saturating_sub(limit)..]);
        }
    }
}
