//! Video memory as a grid of characters. It is only ever written: reading it would take a bus cycle for each word.

use core::arch::asm;
use core::ops::Range;

use x86_64::instructions::port::Port;

use super::terminal::{Grid, MAX_COLUMNS, MAX_ROWS};

const GLYPH_WIDTH: usize = 8;
const GLYPH_HEIGHT: usize = 16;
const LIGHT_GREY_ON_BLACK: u8 = 0x07;
const VGA_CONTROLLER: u16 = 0x3d4;
/// The number of the cursor's register, and its value.
const HIDE_CURSOR: u16 = u16::from_le_bytes([0x0a, 0x20]);
const WORD: usize = size_of::<u32>();

/// The printable ASCII characters, a byte for each row of pixels. The rest of the font stays out of the image.
static GLYPHS: [[u8; GLYPH_HEIGHT]; 95] = {
    const PSF1_HEADER: usize = 4;
    let (glyphs, _) = spleen_font::FONT_8X16.split_at(PSF1_HEADER).1.as_chunks();
    *glyphs.split_at(b' ' as usize).1.first_chunk().unwrap()
};

/// A screen in the mode that the loader has set.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    /// Where its memory starts.
    pub address: u64,
    /// The bytes from the start of one line to that of the next.
    pub pitch: u32,
    /// Its width, in pixels or characters.
    pub width: u32,
    /// Its height, likewise.
    pub height: u32,
    /// What its memory holds.
    pub kind: ScreenKind,
}

/// What a screen's memory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScreenKind {
    /// A character and its colours in two bytes, as in VGA's text mode.
    Text,
    /// Red, green and blue in any order, so that all ones are white.
    Pixels {
        /// The size of one.
        bytes: u8,
    },
}

impl Screen {
    pub(crate) fn memory(&self) -> Range<u64> {
        self.address..self.address.saturating_add(u64::from(self.pitch) * u64::from(self.height))
    }
}

/// A screen that can be drawn on.
pub(super) struct Canvas {
    screen: Screen,
    /// The side of the square of pixels that stands for one of the font's.
    scale: usize,
}

impl Canvas {
    /// Blanks `screen`, unless its description makes no sense. Its memory is mapped for good, and nobody else's.
    pub(super) unsafe fn new(screen: Screen) -> Option<Self> {
        let [pitch, width, height] = [screen.pitch, screen.width, screen.height].map(|number| number as usize);
        let (bytes, scale) = match screen.kind {
            ScreenKind::Text => (2, 1),
            ScreenKind::Pixels { bytes } => {
                let scale = (width / GLYPH_WIDTH).div_ceil(MAX_COLUMNS).max((height / GLYPH_HEIGHT).div_ceil(MAX_ROWS));
                (bytes.into(), scale.max(1))
            }
        };
        let is_aligned = screen.address.is_multiple_of(WORD as u64) && pitch.is_multiple_of(WORD);
        if screen.address == 0 || !is_aligned || !(1..=pitch).contains(&(width * bytes)) {
            return None;
        }
        let canvas = Self { screen, scale };
        if screen.kind == ScreenKind::Text {
            // SAFETY: a text mode means that these ports are a VGA's.
            unsafe { Port::new(VGA_CONTROLLER).write(HIDE_CURSOR) };
        }
        (0..pitch * height).step_by(WORD).for_each(|offset| canvas.store(offset, 0u32));
        Some(canvas)
    }

    fn store<T>(&self, offset: usize, value: T) {
        // SAFETY: each caller stays aligned and within the lines that `new` has checked.
        unsafe { ((self.screen.address as usize + offset) as *mut T).write_volatile(value) }
    }

    /// Draws one line of a glyph, whose leftmost pixel is the highest of `bits`.
    fn draw_line(&self, offset: usize, bits: u8, bytes_per_bit: usize) {
        let mut word = 0u32;
        let mut bytes = 0;
        for bit in (0..GLYPH_WIDTH).rev() {
            for _ in 0..bytes_per_bit {
                word = word >> 8 | if bits >> bit & 1 != 0 { 0xff << 24 } else { 0 };
                bytes += 1;
                if bytes % WORD == 0 {
                    self.store(offset + bytes - WORD, word);
                }
            }
        }
    }
}

impl Grid for Canvas {
    fn size(&self) -> (usize, usize) {
        let (width, height) = (self.screen.width as usize, self.screen.height as usize);
        match self.screen.kind {
            ScreenKind::Text => (width, height),
            ScreenKind::Pixels { .. } => (width / (GLYPH_WIDTH * self.scale), height / (GLYPH_HEIGHT * self.scale)),
        }
    }

    fn draw(&mut self, column: usize, row: usize, character: u8) {
        let ((columns, rows), pitch) = (self.size(), self.screen.pitch as usize);
        let glyph = GLYPHS.get(usize::from(character.wrapping_sub(b' ')));
        let Some(glyph) = glyph.filter(|_| column < columns && row < rows) else { return };
        match self.screen.kind {
            ScreenKind::Text => {
                self.store(row * pitch + 2 * column, u16::from_le_bytes([character, LIGHT_GREY_ON_BLACK]));
            }
            ScreenKind::Pixels { bytes } => {
                let (bytes_per_bit, lines) = (usize::from(bytes) * self.scale, GLYPH_HEIGHT * self.scale);
                let corner = row * lines * pitch + column * GLYPH_WIDTH * bytes_per_bit;
                (0..lines).for_each(|y| self.draw_line(corner + y * pitch, glyph[y / self.scale], bytes_per_bit));
            }
        }
    }

    fn flush(&mut self) {
        // SAFETY: it only sends on the writes that the CPU has been combining.
        unsafe { asm!("sfence", options(nostack, preserves_flags)) };
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec;

    use super::*;

    /// Lines are padded, and the size is no multiple of a glyph's.
    #[test]
    fn a_glyph_lands_in_its_cell_at_each_depth_and_scale() {
        for (width, height, bytes, scale) in [(36, 40, 2, 1), (36, 40, 3, 1), (36, 40, 4, 1), (2560, 70, 4, 2)] {
            let pitch = width * bytes + 8;
            let mut memory = vec![0x5555_5555u32; pitch * height / WORD + 1];
            let screen = Screen {
                address: memory.as_mut_ptr() as u64,
                pitch: pitch as u32,
                width: width as u32,
                height: height as u32,
                kind: ScreenKind::Pixels { bytes: bytes as u8 },
            };
            // SAFETY: the memory outlives its use.
            assert!(unsafe { Canvas::new(Screen { pitch: 4, ..screen }) }.is_none());
            // SAFETY: as above.
            let mut canvas = unsafe { Canvas::new(screen) }.unwrap();
            let (columns, rows) = canvas.size();
            assert_eq!((columns, rows), (width / 8 / scale, 2));
            [(3, 1), (columns, 0), (0, rows)].into_iter().for_each(|(column, row)| canvas.draw(column, row, b'F'));

            assert_eq!(memory.pop(), Some(0x5555_5555));
            for (offset, byte) in memory.into_iter().flat_map(u32::to_le_bytes).enumerate() {
                let (x, y) = (offset % pitch / bytes / scale, offset / pitch / scale);
                let is_lit = (x / 8, y / 16) == (3, 1) && GLYPHS[usize::from(b'F' - b' ')][y % 16] << (x % 8) >= 0x80;
                assert_eq!(byte, if is_lit { 0xff } else { 0 }, "at {x}, {y} of {screen:?}");
            }
        }
    }
}
