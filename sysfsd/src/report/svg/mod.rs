//! The picture of `show`: the tree on the left, and on each device's row its path to every GPU.

mod overlay;

use std::collections::BTreeMap;
use std::io;

use topology::survey::{Device, DeviceKind, NumaNode, Path, Survey};

pub(crate) use self::overlay::Overlay;
use super::Stream;
use super::machine::{legend, link, node_title, ports, summary};
use super::printable;

const MARGIN: usize = 24;
const ROW: usize = 44;
const CARD_HEIGHT: usize = 36;
const CARD_WIDTH: usize = 300;
const SWITCH_WIDTH: usize = 112;
/// Room for a line and its label.
const WIRE: usize = 84;
const CELL: usize = 52;
const NODE_HEADER: usize = 36;

/// Plain fills, with no variables or media queries, so that every viewer draws it alike.
const STYLE: &str = "text{font-family:Inter,'Segoe UI',Helvetica,Arial,'DejaVu Sans',sans-serif;fill:#1e293b;font-size:12px}\
.title{font-size:20px;font-weight:700}.name{font-weight:700}.small{font-size:10px;fill:#64748b}\
.muted{fill:#64748b}.bad{fill:#b91c1c;font-weight:700}.mid{text-anchor:middle}.end{text-anchor:end}\
.cell{font-size:11px;font-weight:600}.light{fill:#fff}path{fill:none;stroke-linejoin:round}";
const RED: &str = "#dc2626";

/// A cell's fill, and whether its text is light. Near is dark and far is pale.
fn shade(path: Path) -> (&'static str, bool) {
    match path {
        Path::NvLink(_) | Path::Xgmi(_) => ("#4d7c0f", true),
        Path::Pix => ("#1d4ed8", true),
        Path::Pxb => ("#60a5fa", false),
        Path::Phb => ("#bfdbfe", false),
        Path::Node => ("#dbeafe", false),
        Path::Sys => ("#fdecd2", false),
        _ => ("#e2e8f0", false),
    }
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn shorten(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        text.to_owned()
    } else {
        text.chars().take(most - 1).chain(['…']).collect()
    }
}

fn depth(devices: &[Device]) -> usize {
    devices
        .iter()
        .filter(|device| !device.devices.is_empty())
        .map(|switch| 1 + depth(&switch.devices))
        .max()
        .unwrap_or(0)
}

fn rows(devices: &[Device]) -> usize {
    devices.iter().map(|device| rows(&device.devices).max(1)).sum()
}

struct Canvas<'a, 'b> {
    survey: &'a Survey,
    overlay: Overlay<'a>,
    /// The middle of each named device's row.
    rows: BTreeMap<String, usize>,
    body: &'a mut Stream<'b>,
    /// Where the endpoints' cards and the matrix start, and where all ends.
    cards: usize,
    matrix: usize,
    right: usize,
    /// The top of the next row.
    y: usize,
}

pub(crate) fn draw(title: &str, survey: &Survey, overlay: Overlay<'_>, out: &mut Stream<'_>) {
    // The size comes first in the file, and is known only once all has been drawn.
    let [width, height] = draw_body(title, survey, overlay, &mut Stream::new(&mut io::sink()));
    *out += &format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" role=\"img\">\n\
         <title>{}</title>\n<style>{STYLE}</style>\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n",
        escape(title)
    );
    draw_body(title, survey, overlay, out);
    *out += "</svg>\n";
}

/// Gives the picture's width and height.
fn draw_body(
    title: &str,
    survey: &Survey,
    overlay: Overlay<'_>,
    body: &mut Stream<'_>,
) -> [usize; 2] {
    let levels = survey.nodes.iter().map(|node| depth(&node.devices)).max().unwrap_or(0);
    let cards = 2 * MARGIN + levels * (WIRE + SWITCH_WIDTH) + WIRE;
    let matrix = cards + CARD_WIDTH + 16;
    let rings = matrix + survey.gpus.len() * CELL;
    let right = (rings + overlay.width() + 8).max(720);
    let rows = BTreeMap::new();
    let mut canvas = Canvas { survey, overlay, rows, body, cards, matrix, right, y: 76 };
    canvas.text(MARGIN, 38, "title", &shorten(title, 60));
    canvas.text(MARGIN, 58, "muted", &shorten(&summary(survey), right / 7));
    for node in survey.nodes.iter().filter(|node| !node.devices.is_empty()) {
        canvas.node(node);
    }
    canvas.rings(rings);
    canvas.footer();
    [right + MARGIN, canvas.y + MARGIN]
}

impl Canvas<'_, '_> {
    fn text(&mut self, x: usize, y: usize, class: &str, text: &str) {
        *self.body +=
            &format!("<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{}</text>\n", escape(text));
    }

    fn rect(&mut self, [x, y, width, height]: [usize; 4], fill: &str, stroke: &str) {
        *self.body += &format!(
            "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"6\" fill=\"{fill}\" stroke=\"{stroke}\"/>\n"
        );
    }

    fn node(&mut self, node: &NumaNode) {
        let top = self.y;
        let height = NODE_HEADER + rows(&node.devices) * ROW + 6;
        self.rect([MARGIN, top, self.right - MARGIN, height], "#f8fafc", "#cbd5e1");
        let (name, contents) = node_title(node);
        self.text(MARGIN + 12, top + 23, "name", &name);
        self.text(
            MARGIN + 128,
            top + 23,
            "muted",
            &shorten(&contents, (self.matrix - MARGIN - 128) / 7),
        );
        for (column, gpu) in self.survey.gpus.iter().enumerate() {
            self.text(
                self.matrix + column * CELL + CELL / 2 - 2,
                top + 26,
                "small mid",
                &shorten(&gpu.name, 8),
            );
        }
        self.y += NODE_HEADER;
        self.branch(&node.devices, 2 * MARGIN, top + NODE_HEADER - 6);
        self.y = top + height + 12;
    }

    /// Draws devices that hang from the point `(x, y)`.
    fn branch(&mut self, devices: &[Device], x: usize, y: usize) {
        for device in devices {
            let is_switch = !device.devices.is_empty();
            let middle = self.y + rows(&device.devices).max(1) * ROW / 2;
            let end = if is_switch { x + WIRE } else { self.cards };
            let link_now = device.seat.degraded_link.or(device.seat.link);
            let is_degraded = device.seat.degraded_link.is_some();
            // A line is as thick as its link is fast.
            let width = link_now.map_or(1.0, |link| 0.75 + link.gigabytes().sqrt() / 3.5);
            let colour = if is_degraded { RED } else { "#94a3b8" };
            *self.body += &format!(
                "<path d=\"M{x} {y}V{middle}H{end}\" stroke=\"{colour}\" stroke-width=\"{width:.1}\"/>\n"
            );
            let label = link_now.map(|link| link.to_string()).unwrap_or_default();
            self.text(
                end - 8,
                middle - 6,
                if is_degraded { "small end bad" } else { "small end" },
                &label,
            );

            *self.body += &format!(
                "<g><title>{}</title>\n",
                escape(&format!(
                    "{} {} [{}], {}",
                    device.bus_id,
                    device.seat.product,
                    device.seat.pci_id,
                    link(&device.seat)
                ))
            );
            if is_switch {
                self.switch(device, end, middle)
            } else {
                self.card(device, middle)
            }
            self.mark_findings(
                device,
                end + if is_switch { SWITCH_WIDTH } else { CARD_WIDTH },
                middle,
            );
            self.rows.extend(device.names.iter().map(|name| (name.clone(), middle)));
            *self.body += "</g>\n";
            if is_switch {
                let out = end + SWITCH_WIDTH;
                *self.body += &format!(
                    "<path d=\"M{out} {middle}h12\" stroke=\"#94a3b8\" stroke-width=\"3\"/>\n"
                );
                self.branch(&device.devices, out + 12, middle);
            } else {
                self.cells(device, middle);
                self.y += ROW;
            }
        }
    }

    fn switch(&mut self, device: &Device, x: usize, middle: usize) {
        self.rect([x, middle - CARD_HEIGHT / 2, SWITCH_WIDTH, CARD_HEIGHT], "#fff", "#94a3b8");
        self.text(x + SWITCH_WIDTH / 2, middle - 2, "cell mid", &shorten(&device.seat.product, 16));
        self.text(x + SWITCH_WIDTH / 2, middle + 11, "small mid", &device.bus_id.to_string());
    }

    fn card(&mut self, device: &Device, middle: usize) {
        let nic = self.survey.nics.iter().find(|nic| nic.bus_id == Some(device.bus_id));
        let is_down = nic.is_some_and(|nic| !nic.is_up());
        let (fill, stroke) = match device.kind {
            _ if is_down => ("#fef2f2", RED),
            DeviceKind::Gpu => ("#ecfccb", "#65a30d"),
            DeviceKind::Nic | DeviceKind::DataDirect => ("#eff6ff", "#3b82f6"),
            DeviceKind::NvSwitch => ("#fff", "#65a30d"),
            _ => ("#fff", "#cbd5e1"),
        };
        let (left, right) = (self.cards + 10, self.cards + CARD_WIDTH - 10);
        self.rect([self.cards, middle - CARD_HEIGHT / 2, CARD_WIDTH, CARD_HEIGHT], fill, stroke);
        let name = device.names.first().unwrap_or(&device.seat.product);
        self.text(left, middle - 2, "name", &shorten(name, if nic.is_some() { 16 } else { 30 }));
        self.text(right, middle + 11, "small end", &device.bus_id.to_string());
        if !device.names.is_empty() {
            self.text(left, middle + 11, "small", &shorten(&device.seat.product, 34));
        }
        if let Some(nic) = nic {
            self.text(
                right,
                middle - 2,
                if is_down { "small end bad" } else { "small end" },
                &shorten(&ports(nic), 26),
            );
        }
    }

    fn cells(&mut self, device: &Device, middle: usize) {
        let Survey { gpus, nics, .. } = self.survey;
        let nic = nics.iter().position(|nic| nic.bus_id == Some(device.bus_id));
        let paths: Vec<Path> = match (gpus.iter().find(|gpu| gpu.gpu.bus_id == device.bus_id), nic)
        {
            (Some(gpu), _) => gpu.to_gpus.clone(),
            (_, Some(nic)) => gpus.iter().map(|gpu| gpu.to_nics[nic]).collect(),
            _ => return,
        };
        let is_down = nic.is_some_and(|nic| !nics[nic].is_up());
        *self.body += if is_down { "<g opacity=\"0.35\">\n" } else { "<g>\n" };
        for (column, path) in paths.into_iter().enumerate() {
            self.cell(self.matrix + column * CELL, middle, path, &path.to_string());
        }
        *self.body += "</g>\n";
    }

    fn cell(&mut self, x: usize, middle: usize, path: Path, term: &str) {
        let (fill, is_light) = shade(path);
        self.rect([x, middle - 14, CELL - 4, 28], fill, "none");
        self.text(
            x + CELL / 2 - 2,
            middle + 4,
            if is_light { "cell mid light" } else { "cell mid" },
            term,
        );
    }

    fn footer(&mut self) {
        let mut x = MARGIN;
        for (term, path) in legend(self.survey) {
            let width = CELL + 20 + path.meaning().len() * 13 / 2;
            if x + width > self.right {
                (x, self.y) = (MARGIN, self.y + 34);
            }
            self.cell(x, self.y + 16, path, &term);
            self.text(x + CELL + 2, self.y + 20, "muted", path.meaning());
            x += width;
        }
        self.y += if x > MARGIN { 34 } else { 0 };
        self.list_findings();
        let soft = self.survey.nics.iter().filter(|nic| nic.bus_id.is_none());
        let soft = soft.map(|nic| format!("Not on PCI: {}, {}", nic.name, ports(nic)));
        for line in soft.chain(self.survey.assumed.iter().map(|what| format!("Assumed: {what}"))) {
            self.y += 15;
            self.text(MARGIN, self.y, "small", &shorten(&line, self.right * 2 / 11));
        }
    }
}
