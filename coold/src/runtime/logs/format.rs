//! The `k8s-file` log: one `<time> <stdout|stderr> <F|P> <text>` to a line, where `P` marks a part
//! that a later entry continues. No I/O.

use coolmesh_schema::primitives::ContainersLogs;

use crate::podman::{Channel, Pieces};

/// conmon's entries are about 8 KiB at most. A longer run with no newline is damage, as from a power cut.
pub const MAX_ENTRY_BYTES: usize = 64 << 10;

pub struct Entry<'a> {
    time: &'a [u8],
    channel: Channel,
    pub ends_line: bool,
    pub text: &'a [u8],
}

/// Which entries a caller wants, and how.
#[derive(Clone, Copy)]
pub struct View {
    pub stdout: bool,
    pub stderr: bool,
    pub timestamps: bool,
}

impl View {
    pub fn of(&ContainersLogs { stdout, stderr, timestamps, .. }: &ContainersLogs) -> Self {
        Self { stdout, stderr, timestamps }
    }

    /// `line` has no newline. Nothing, if it is damaged or not wanted.
    pub fn entry(self, line: &[u8]) -> Option<Entry<'_>> {
        let mut fields = line.splitn(4, |&byte| byte == b' ');
        let time = fields.next()?;
        let channel = match fields.next()? {
            b"stdout" if self.stdout => Channel::Stdout,
            b"stderr" if self.stderr => Channel::Stderr,
            _ => return None,
        };
        Some(Entry {
            time,
            channel,
            ends_line: fields.next()? == b"F",
            text: fields.next().unwrap_or_default(),
        })
    }
}

/// Turns the file's bytes back into the container's.
pub struct Decoder {
    view: View,
    /// The start of an entry whose end has not been read.
    unread: Vec<u8>,
    /// By channel.
    is_mid_line: [bool; 2],
}

impl Decoder {
    pub fn new(view: View) -> Self {
        Self { view, unread: Vec::new(), is_mid_line: [false; 2] }
    }

    pub fn feed(&mut self, bytes: &[u8], pieces: &mut Pieces) {
        self.unread.extend_from_slice(bytes);
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        for entry in
            self.unread[..whole].split(|&byte| byte == b'\n').filter_map(|line| self.view.entry(line))
        {
            let continues =
                std::mem::replace(&mut self.is_mid_line[entry.channel as usize], !entry.ends_line);
            if self.view.timestamps && !continues {
                pieces.push(entry.channel, entry.time);
                pieces.push(entry.channel, b" ");
            }
            pieces.push(entry.channel, entry.text);
            pieces.push(entry.channel, if entry.ends_line { b"\n" } else { b"" });
        }
        self.unread.drain(..whole);
        if self.unread.len() > MAX_ENTRY_BYTES {
            self.unread.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_joined_under_one_time_however_the_file_is_cut() {
        let file =
            b"t1 stdout P a \nt2 stderr F oops\n\0\0\nt3 stdout F  b\r\nt4 stdout F\nt5 stdout F unfinished";
        for chunk in 1..=file.len() {
            let mut decoder = Decoder::new(View { stdout: true, stderr: true, timestamps: true });
            let mut pieces = Pieces::default();
            file.chunks(chunk).for_each(|bytes| decoder.feed(bytes, &mut pieces));
            let expected = [
                (Channel::Stdout, "t1 a "),
                (Channel::Stderr, "t2 oops\n"),
                (Channel::Stdout, " b\r\nt4 \n"),
            ];
            assert_eq!(pieces.0, expected.map(|(channel, text)| (channel, Vec::from(text))));
        }
    }
}
