//! Lines of text on a grid of characters.
//!
//! It remembers what the grid shows, and draws only the cells that change. It scrolls by an eighth of the grid at a
//! time, so most lines cost no more than their own characters.

pub(super) const MAX_COLUMNS: usize = 256;
pub(super) const MAX_ROWS: usize = 80;

const CURSOR: u8 = b'_';
const BACKSPACE: u8 = 0x08;
const UTF8_CONTINUATION: core::ops::Range<u8> = 0x80..0xc0;

/// Where characters are shown. It starts blank.
pub(super) trait Grid {
    /// Its columns and rows.
    fn size(&self) -> (usize, usize);
    /// Shows a printable ASCII character.
    fn draw(&mut self, column: usize, row: usize, character: u8);
    /// Makes what has been drawn visible.
    fn flush(&mut self);
}

/// It starts as zeros, so that it takes no room in the image's file.
pub(super) struct Terminal {
    /// Each cell's character, less a space.
    shown: [[u8; MAX_COLUMNS]; MAX_ROWS],
    /// Just past the end of a full row, until another character comes.
    column: usize,
    row: usize,
}

impl Terminal {
    pub(super) const fn new() -> Self {
        Self { shown: [[0; _]; _], column: 0, row: 0 }
    }

    /// Shows UTF-8, with `?` for what is not ASCII. Carriage return, line feed and backspace move the cursor.
    pub(super) fn write(&mut self, grid: &mut impl Grid, bytes: &[u8]) {
        let (columns, rows) = grid.size();
        let (columns, rows) = (columns.min(MAX_COLUMNS), rows.min(MAX_ROWS));
        if columns == 0 || rows == 0 {
            return;
        }
        if self.column < columns {
            grid.draw(self.column, self.row, self.shown[self.row][self.column] + b' ');
        }
        for &byte in bytes {
            let character = match byte {
                b' '..=b'~' => byte,
                b'\t' => b' ',
                _ if byte.is_ascii_control() || UTF8_CONTINUATION.contains(&byte) => {
                    self.obey(grid, byte, columns, rows);
                    continue;
                }
                _ => b'?',
            };
            if self.column == columns {
                self.column = 0;
                self.feed_line(grid, columns, rows);
            }
            self.put(grid, self.column, self.row, character - b' ');
            self.column += 1;
        }
        if self.column < columns {
            grid.draw(self.column, self.row, CURSOR);
        }
        grid.flush();
    }

    fn obey(&mut self, grid: &mut impl Grid, control: u8, columns: usize, rows: usize) {
        match control {
            b'\r' => self.column = 0,
            b'\n' => self.feed_line(grid, columns, rows),
            BACKSPACE if self.column > 0 => self.column -= 1,
            BACKSPACE if self.row > 0 => (self.column, self.row) = (columns - 1, self.row - 1),
            _ => {}
        }
    }

    /// The cursor never leaves the grid, since a crash report may take over in the midst of scrolling.
    fn feed_line(&mut self, grid: &mut impl Grid, columns: usize, rows: usize) {
        if self.row + 1 < rows {
            self.row += 1;
            return;
        }
        let step = (rows / 8).max(1);
        for row in 0..rows {
            for column in 0..columns {
                self.put(grid, column, row, if row + step < rows { self.shown[row + step][column] } else { 0 });
            }
        }
        self.row = rows - step;
    }

    fn put(&mut self, grid: &mut impl Grid, column: usize, row: usize, cell: u8) {
        if core::mem::replace(&mut self.shown[row][column], cell) != cell {
            grid.draw(column, row, cell + b' ');
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::format;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::vec::Vec;

    use super::*;

    struct Paper<const COLUMNS: usize, const ROWS: usize> {
        cells: [[u8; COLUMNS]; ROWS],
        draws: usize,
    }

    impl<const COLUMNS: usize, const ROWS: usize> Paper<COLUMNS, ROWS> {
        fn after(writes: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
            let (mut paper, mut terminal) = (Self { cells: [[b' '; _]; _], draws: 0 }, Terminal::new());
            writes.into_iter().for_each(|text| terminal.write(&mut paper, text.as_ref()));
            paper
        }

        fn lines(&self) -> Vec<&str> {
            self.cells.iter().map(|row| str::from_utf8(row).unwrap().trim_end()).collect()
        }
    }

    impl<const COLUMNS: usize, const ROWS: usize> Grid for Paper<COLUMNS, ROWS> {
        fn size(&self) -> (usize, usize) {
            (COLUMNS, ROWS)
        }

        fn draw(&mut self, column: usize, row: usize, character: u8) {
            self.cells[row][column] = character;
            self.draws += 1;
        }

        fn flush(&mut self) {}
    }

    #[test]
    fn long_lines_wrap_and_erasing_follows_them_back() {
        let paper = Paper::<4, 5>::after(["full\r\n", "é\x1b\tb\r\n", "abcde", "\x08 \x08", "\x08 \x08"]);
        assert_eq!(paper.lines(), ["full", "? b", "abc_", "", ""]);
    }

    #[test]
    fn a_report_is_shown_though_scrolling_was_cut_short() {
        struct Stopped;

        impl Grid for Stopped {
            fn size(&self) -> (usize, usize) {
                (8, MAX_ROWS)
            }

            fn draw(&mut self, _: usize, row: usize, _: u8) {
                assert_eq!(row, MAX_ROWS - 1, "its CPU stops once the text moves up");
            }

            fn flush(&mut self) {}
        }

        let (mut paper, mut terminal) = (Paper::<8, MAX_ROWS>::after([""]), Terminal::new());
        (1..MAX_ROWS).for_each(|_| terminal.write(&mut paper, b"\n"));
        assert!(catch_unwind(AssertUnwindSafe(|| terminal.write(&mut Stopped, b"old\r\n"))).is_err());
        terminal.write(&mut paper, b"panicked\r\n");
        assert!(paper.lines().contains(&"panicked"), "{:?}", paper.lines());
    }

    #[test]
    fn scrolling_keeps_the_last_lines_and_draws_little() {
        let paper = Paper::<128, 48>::after((0..1000).map(|number| format!("line number {number}\r\n")));
        let expected = (954..1000).map(|number| format!("line number {number}")).chain(["_".into(), "".into()]);
        assert_eq!(paper.lines(), expected.collect::<Vec<_>>());
        assert!(paper.draws < 1000 * 50, "{} cells were drawn", paper.draws);
    }
}
