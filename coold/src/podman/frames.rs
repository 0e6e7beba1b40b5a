//! A program's two outputs, which Podman sends in frames with an 8-byte header.

const HEADER: usize = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Channel {
    #[default]
    Stdout,
    Stderr,
}

/// Output in the order that it came, with neighbours on one channel joined.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pieces(pub Vec<(Channel, Vec<u8>)>);

impl Pieces {
    pub fn push(&mut self, channel: Channel, bytes: &[u8]) {
        match self.0.last_mut() {
            Some((last, piece)) if *last == channel => piece.extend_from_slice(bytes),
            _ if bytes.is_empty() => {}
            _ => self.0.push((channel, bytes.into())),
        }
    }
}

/// Takes frames apart, and holds back none of their contents.
#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    channel: Channel,
    left_in_frame: usize,
}

impl Frames {
    pub fn feed(&mut self, mut bytes: &[u8], pieces: &mut Pieces) {
        while !bytes.is_empty() {
            let wanted = if self.left_in_frame > 0 { self.left_in_frame } else { HEADER - self.header.len() };
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.left_in_frame > 0 {
                self.left_in_frame -= part.len();
                pieces.push(self.channel, part);
            } else {
                self.header.extend(part);
                if let [descriptor, _, _, _, a, b, c, d] = self.header[..] {
                    self.channel = if descriptor == 2 { Channel::Stderr } else { Channel::Stdout };
                    self.left_in_frame = u32::from_be_bytes([a, b, c, d]) as usize;
                    self.header.clear();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_output_is_the_same_however_the_stream_is_cut(
            writes in prop::collection::vec((1..=2_u8, "[ -~]{0,40}"), 0..20), chunk in 1..64_usize,
        ) {
            let (mut stream, mut written) = (Vec::new(), Pieces::default());
            for (descriptor, text) in &writes {
                stream.extend([&[*descriptor, 0, 0, 0], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
                written.push(if *descriptor == 1 { Channel::Stdout } else { Channel::Stderr }, text.as_bytes());
            }
            let (mut frames, mut read) = (Frames::default(), Pieces::default());
            stream.chunks(chunk).for_each(|bytes| frames.feed(bytes, &mut read));
            prop_assert_eq!(read, written);
        }
    }
}
