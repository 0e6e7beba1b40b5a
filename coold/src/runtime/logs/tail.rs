//! Finds where the end of a log begins, by reading backwards: its cost follows the tail, not the file.

use std::io::{self, Read, Seek, SeekFrom};

use super::format::{MAX_ENTRY_BYTES, View};

const BLOCK_BYTES: u64 = 64 << 10;

/// The tail is complete once it has this many lines, or this many bytes.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub lines: u64,
    pub bytes: u64,
}

/// Gives the offset of an entry.
pub fn start(mut file: impl Read + Seek, length: u64, view: View, wanted: Wanted) -> io::Result<u64> {
    let (mut lines, mut bytes) = (0, 0);
    // What lies from `offset` up to the entries that have been counted.
    let (mut offset, mut uncounted) = (length, Vec::new());
    while offset > 0 {
        let mut block = vec![0; BLOCK_BYTES.min(offset) as usize];
        offset -= block.len() as u64;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut block)?;
        uncounted.truncate(MAX_ENTRY_BYTES);
        block.append(&mut uncounted);
        uncounted = block;
        while let Some((&last, rest)) = uncounted.split_last() {
            let begin = match rest.iter().rposition(|&byte| byte == b'\n') {
                Some(newline) => newline + 1,
                None if offset == 0 => 0,
                None => break,
            };
            // An entry with no newline is still being written.
            if let Some(entry) = view.entry(&rest[begin..]).filter(|_| last == b'\n') {
                lines += u64::from(entry.ends_line || lines == 0);
                if lines > wanted.lines || bytes >= wanted.bytes {
                    return Ok(offset + uncounted.len() as u64);
                }
                bytes += (entry.text.len() + usize::from(entry.ends_line)) as u64;
            }
            uncounted.truncate(begin);
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    const STDOUT: View = View { stdout: true, stderr: false, timestamps: false };

    fn tail(file: &str, lines: u64, bytes: u64) -> &str {
        &file
            [start(Cursor::new(file), file.len() as u64, STDOUT, Wanted { lines, bytes }).unwrap() as usize..]
    }

    #[test]
    fn a_line_counts_once_with_all_its_parts_and_only_on_a_wanted_channel() {
        let file = "1 stdout F a\n2 stdout P b\n3 stdout F c\n4 stderr F d\n5 stdout P e\n6 stdout F half";
        let first_entries = [1, 2, 3, 4].map(|lines| &tail(file, lines, u64::MAX)[..1]);
        assert_eq!(first_entries, ["4", "2", "1", "1"]);
        assert_eq!(tail("", 1, 1), "");
    }

    #[test]
    fn a_tail_may_span_blocks_and_ends_at_whichever_limit_comes_first() {
        let file: String = (0..30_000).map(|number| format!("t stdout F {number:09}\n")).collect();
        assert!(tail(&file, 20_000, u64::MAX).starts_with("t stdout F 000010000\n"));
        assert!(tail(&file, 20_000, 99_995).starts_with("t stdout F 000020000\n"));
    }
}
