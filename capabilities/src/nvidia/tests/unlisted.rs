//! A table in the place of one that a release lacks.

use super::*;

fn unlisted(table: &Table) -> Filter {
    Filter::new(Abi::for_unlisted(table.clone()).unwrap(), EVERYTHING.parse().unwrap(), vec![OWN])
}

fn control<'f>(filter: &'f Filter, command: u32, size: usize) -> Decision<'f> {
    let (abi, mut caller) = (filter.abi(), Caller::default());
    let values: Values<'_> = &[
        ("cmd", &[command.into()]),
        ("params", &[caller.put(vec![0; size])]),
        ("paramsSize", &[size as u64]),
    ];
    let escape = abi.named(Kind::Escape, "NV_ESC_RM_CONTROL").unwrap();
    let (node, ioctl) = caller.lay_out(abi, Kind::Escape, escape, values);
    filter.decide(node, ioctl, &caller)
}

#[test]
fn each_control_with_a_struct_must_have_its_size() {
    for version in ["535.288.01", "595.45.04"] {
        let table = table(version);
        let filter = unlisted(&table);
        for request in filter.abi().all(Kind::Control) {
            let (name, mut caller) = (request.rule.name, Caller::default());
            let (node, ioctl) = caller.lay_out(filter.abi(), Kind::Control, request, &[]);
            assert_eq!(filter.decide(node, ioctl, &caller).verdict.denial(), None, "{name}");

            let takes = table.entries(Kind::Control).get(name).and_then(|it| it.takes.as_ref());
            let Some(size) = takes.map(|takes| table.structs[takes].size + 8) else { continue };
            let decision = control(&filter, request.number, size);
            assert_eq!(decision.request, name);
            assert_eq!(decision.verdict.denial(), Some(Denial::UnlistedSize(size)), "{name}");
        }
    }
}

#[test]
fn a_flat_control_has_any_size_on_a_listed_release_or_without_a_struct() {
    const GET_NAME_STRING: u32 = 0x2080_0110;
    let (listed, unlisted) = (filter("590.48.01"), unlisted(&table("590.48.01")));
    // Its size in 595.
    assert_eq!(control(&listed, GET_NAME_STRING, 68).verdict.denial(), None);
    let denied = control(&unlisted, GET_NAME_STRING, 68).verdict;
    assert!(matches!(denied, Verdict::Deny(_, Answer::Status { status: 0x1f, .. })), "{denied:?}");
    let why = denied.denial().unwrap().to_string();
    assert!(why.contains("68 bytes") && why.contains("`cused nvidia-table --fetch`"), "{why}");

    // One that the headers leave out, and one for the firmware.
    for command in [0x0080_028b, 0x2080_8159] {
        assert_eq!(control(&unlisted, command, 68).verdict.denial(), None);
    }
}

#[test]
fn an_escape_of_another_size_is_denied_by_name() {
    let (filter, mut caller) = (unlisted(&table("565.77")), Caller::default());
    // Its size from 570 on.
    let ioctl = Ioctl { number: filter.abi().join(217, 2608), argument: caller.put(vec![0; 2608]) };
    let decision = filter.decide(Node::Gpu, ioctl, &caller);
    assert_eq!(decision.request, "NV_ESC_EXPORT_TO_DMABUF_FD");
    assert_eq!(decision.verdict.denial(), Some(Denial::UnlistedSize(2608)));
}
