//! The least that a workload must be granted, by the requests that it has made.

use std::collections::BTreeSet;

use capabilities::{Capabilities, Capability};

const MAX_UNKNOWN: usize = 32;

pub(super) struct Audit {
    granted: Capabilities,
    /// Each choice of capabilities that some request had, with the first such request.
    needs: Vec<(&'static [Capability], String)>,
    unknown: BTreeSet<String>,
}

impl Audit {
    pub(super) fn new(granted: Capabilities) -> Self {
        Self { granted, needs: Vec::new(), unknown: BTreeSet::new() }
    }

    pub(super) fn note(&mut self, request: &str, needs: &'static [Capability]) {
        if needs.is_empty() && self.unknown.len() < MAX_UNKNOWN {
            self.unknown.insert(request.to_owned());
        } else if !needs.is_empty() && self.needs.iter().all(|known| known.0 != needs) {
            self.needs.push((needs, request.to_owned()));
        }
    }

    pub(super) fn report(&mut self) -> Vec<String> {
        // Those with no choice come first, and may settle the others.
        self.needs.sort_by_key(|(any, _)| any.len());
        let (mut needed, mut lines) = (Capabilities::default(), Vec::new());
        for (any, request) in &self.needs {
            if !any.iter().any(|&one| needed.has(one)) {
                needed = needed.with(any[0]);
                let was_allowed = any.iter().any(|&one| self.granted.has(one));
                let note = if was_allowed {
                    ""
                } else {
                    ", which was denied; more may follow once it is granted"
                };
                lines.push(format!("{} for {request}{note}", any[0]));
            }
        }
        lines.extend(self.unknown.iter().map(|request| format!("no capability allows {request}")));
        lines.push(if needed == Capabilities::default() {
            "the command needed no capability".to_owned()
        } else {
            format!("the command needed --caps {needed}")
        });
        lines
    }
}

#[test]
fn the_fewest_capabilities_are_named() {
    use Capability::{Compute, Graphics, Rdma, Utility, Video};
    let mut audit = Audit::new("all".parse().unwrap());
    audit.note("query", &[Utility, Compute, Graphics, Video]);
    audit.note("channel", &[Compute, Graphics, Video]);
    audit.note("encoder", &[Video]);
    audit.note("export", &[Rdma]);
    audit.note("control 0x1", &[]);
    assert_eq!(
        audit.report(),
        [
            "video for encoder",
            "rdma for export, which was denied; more may follow once it is granted",
            "no capability allows control 0x1",
            "the command needed --caps video,rdma",
        ]
    );
}
