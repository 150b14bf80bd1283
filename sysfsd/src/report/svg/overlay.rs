//! What is drawn over the machine: a numbered mark for each finding, and NCCL's rings.

use nccl::Channel;
use topology::survey::Device;
use topology::{Finding, Severity};

use super::{CARD_HEIGHT, Canvas, MARGIN, RED};
use crate::report::Page;

/// The width of one ring's column.
const LANE: usize = 26;
/// A card has no room for more.
const MAX_MARKS: usize = 5;

#[derive(Clone, Copy)]
pub(crate) struct Overlay<'a> {
    pub(crate) findings: &'a [Finding],
    pub(crate) rings: &'a [Channel],
}

impl<'a> Overlay<'a> {
    /// Each ring with its number. NCCL repeats rings, and each is drawn once.
    fn distinct_rings(self) -> impl Iterator<Item = (usize, &'a Channel)> {
        self.rings
            .iter()
            .enumerate()
            .filter(move |(number, ring)| !self.rings[..*number].contains(ring))
    }

    pub(super) fn width(self) -> usize {
        self.distinct_rings().count() * LANE
    }
}

/// A subject starts with its device's name, as in `mlx5_0:1 (100 Gb/s)`.
fn is_about(finding: &Finding, device: &Device) -> bool {
    let bus_id = device.bus_id.to_string();
    finding.subjects.iter().flat_map(|subject| subject.split([' ', ',', '(', ')'])).any(|word| {
        word == bus_id || device.names.iter().any(|name| word.split(':').next() == Some(name))
    })
}

impl Canvas<'_, '_> {
    fn dot(&mut self, x: usize, y: usize, fill: &str, label: &str) {
        *self.body += &format!("<circle cx=\"{x}\" cy=\"{y}\" r=\"8\" fill=\"{fill}\"/>\n");
        self.text(x, y + 4, "cell mid light", label);
    }

    fn mark(&mut self, x: usize, y: usize, index: usize) {
        let fill = match self.overlay.findings[index].severity {
            Severity::Error => RED,
            Severity::Warning => "#b45309",
            Severity::Note => "#64748b",
        };
        self.dot(x, y, fill, &(index + 1).to_string());
    }

    /// Puts the device's findings on the top edge of its card, which ends at `right`.
    pub(super) fn mark_findings(&mut self, device: &Device, right: usize, middle: usize) {
        let own = self.overlay.findings.iter().enumerate().filter(|it| is_about(it.1, device));
        for (place, (index, _)) in own.take(MAX_MARKS).enumerate() {
            self.mark(right - 2 - 18 * place, middle - CARD_HEIGHT / 2 - 1, index);
        }
    }

    pub(super) fn list_findings(&mut self) {
        for (index, finding) in self.overlay.findings.iter().enumerate() {
            self.y += 8;
            self.mark(MARGIN + 8, self.y + 11, index);
            let mut page = Page::default();
            page.paragraph(
                "",
                &format!("{} [{}]: {}", finding.severity, finding.code, finding.cause),
            );
            for line in page.0.lines() {
                self.y += 15;
                self.text(MARGIN + 24, self.y, "finding", line);
            }
        }
        self.y += if self.overlay.findings.is_empty() { 0 } else { 8 };
    }

    /// A column for each ring, from `left` on, with its stops in the devices' rows.
    pub(super) fn rings(&mut self, left: usize) {
        for (column, (number, ring)) in self.overlay.distinct_rings().enumerate() {
            let x = left + column * LANE + LANE / 2;
            // NCCL fuses ports as `mlx5_0+mlx5_1`.
            let row = |name: &String| self.rows.get(name.split('+').next()?).copied();
            let gpus = ring
                .gpus
                .iter()
                .zip(1..)
                .map(|(gpu, step)| (row(gpu), "#4d7c0f", format!("{step}")));
            let ends = if ring.nic_in == ring.nic_out { ["↕"; 2] } else { ["↓", "↑"] };
            let nics = [&ring.nic_in, &ring.nic_out].into_iter().zip(ends);
            let nics =
                nics.map(|(nic, sign)| (nic.as_ref().and_then(row), "#1d4ed8", sign.to_owned()));
            let stops = Vec::from_iter(
                nics.chain(gpus).filter_map(|(y, fill, label)| Some((y?, fill, label))),
            );
            let rows = || stops.iter().map(|stop| stop.0);
            let Some((top, bottom)) = rows().min().zip(rows().max()) else { continue };
            *self.body += &format!(
                "<g><title>Ring {number}</title>\n<path d=\"M{x} {top}V{bottom}\" stroke=\"#94a3b8\" stroke-width=\"2\"/>\n"
            );
            self.text(x, 102, "small mid", &format!("R{number}"));
            stops.iter().for_each(|(y, fill, label)| self.dot(x, *y, fill, label));
            *self.body += "</g>\n";
        }
        if !self.overlay.rings.is_empty() {
            self.y += 15;
            let key = "R: a ring enters by the NIC ↓, passes the GPUs in their order, and leaves by ↑. ↕ is both.";
            self.text(MARGIN, self.y, "muted", key);
            self.y += 8;
        }
    }
}
