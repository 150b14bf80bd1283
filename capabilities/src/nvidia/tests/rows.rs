//! Every row of the policy, with every built-in table.

use std::collections::BTreeSet;

use super::*;

fn everything() -> Capabilities {
    EVERYTHING.parse().unwrap()
}

#[test]
fn every_row_is_allowed_with_its_capability_and_denied_without() {
    let mut walked = BTreeSet::new();
    for table in TABLES.iter() {
        let mut filter = filter_with(table, everything());
        let abi = Abi::new(table.clone()).unwrap();
        assert_eq!(abi.withheld().collect::<Vec<_>>(), [], "{:?}", table.drivers);
        for (kind, request) in
            Kind::ALL.into_iter().flat_map(|kind| abi.all(kind).map(move |row| (kind, row)))
        {
            let (name, needs) = (request.rule.name, request.rule.needs);
            let mut caller = Caller::default();
            let (node, ioctl) = caller.lay_out(&abi, kind, request, &[]);
            for &capability in needs {
                // A privileged capability comes on top of an ordinary one.
                filter.granted =
                    Capabilities::default().with(capability).for_gpu(Capabilities::default());
                let decision = filter.decide(node, ioctl, &caller);
                assert!(decision.needs.contains(&capability), "{name}");
                let number = decision.verdict.forwarded().number();
                let forwarded = abi.forwarded(filter.granted);
                assert!(forwarded.iter().any(|numbers| numbers.contains(number)), "{name}");
            }
            filter.granted = everything().iter().filter(|one| !needs.contains(one)).collect();
            let denial = filter.decide(node, ioctl, &caller).verdict.denial();
            assert_eq!(denial, Some(Denial::Lacks(needs)), "{name}");
            walked.insert(name);
        }
    }
    let rules = Kind::ALL.into_iter().flat_map(Kind::rules);
    let unused: Vec<_> =
        rules.map(|rule| rule.name).filter(|name| !walked.contains(name)).collect();
    assert_eq!(unused, [""; 0], "no driver has these rows");
}

#[test]
fn each_version_has_one_table_and_each_branch_has_some() {
    assert_eq!(built_in_branches(), [535, 550, 560, 565, 570, 575, 580, 590, 595]);
    let versions: Vec<&Version> = TABLES.iter().flat_map(|table| &table.drivers).collect();
    assert_eq!(versions.len(), versions.iter().collect::<BTreeSet<_>>().len());
}

#[test]
fn whatever_the_driver_acts_on_is_trapped_under_any_type_byte() {
    for table in TABLES.iter() {
        let trapped = Abi::new(table.clone()).unwrap().trapped();
        let is_trapped = |number| trapped.iter().any(|numbers| numbers.contains(number));
        for (name, escape) in table.entries(Kind::Escape) {
            let sizes = match &escape.sizes {
                Some(sizes) if !sizes.is_empty() => sizes.clone(),
                None if escape.number < 200 => vec![16, 20, 0x3fff],
                _ => vec![0, 1, 16, 0x3fff],
            };
            for (size, high) in sizes
                .into_iter()
                .flat_map(|size| [0, 0x4000_1b00, 0xc000_ff00].map(|high| (size, high)))
            {
                assert!(is_trapped(high | size << 16 | escape.number), "{name} with {size} bytes");
            }
        }
        assert!(table.entries(Kind::Uvm).values().all(|uvm| is_trapped(uvm.number)));

        let terminals =
            [libc::TCGETS, libc::TCGETS2, libc::TCSETS2, libc::TIOCGSID, libc::TIOCGPTN];
        let more =
            [libc::TIOCGDEV, libc::TIOCGPKT, libc::TIOCGPTPEER, libc::FIOASYNC, libc::FIONBIO];
        let sockets = [libc::SIOCGIFHWADDR, libc::SIOCGIFINDEX, libc::SIOCETHTOOL, libc::FIONREAD];
        for number in terminals.into_iter().chain(more).chain(sockets) {
            assert!(!is_trapped(number.try_into().unwrap()), "{number:#x} would stop working");
        }
    }
}

#[test]
fn the_worker_may_use_only_the_numbers_of_its_capabilities() {
    let abi = Abi::new(table("550.163.01")).unwrap();
    let may = |list: &str, number| {
        abi.forwarded(list.parse().unwrap()).iter().any(|numbers| numbers.contains(number))
    };
    let (export, wrapper, register_channel) = (0xca28_46d9, 0xc010_46d3, 27);
    assert!(may("compute,rdma", export) && !may("all", export));
    assert!(may("compute", register_channel) && !may("utility", register_channel));
    assert!(!may(EVERYTHING, wrapper));
}

#[test]
fn a_struct_that_gains_a_pointer_or_loses_a_field_is_withheld() {
    const NAME: &str = "NV0000_CTRL_CMD_GPU_GET_PCI_INFO";
    let pointer = Field { at: 0, size: 8, pointer: true, ..Field::default() };
    let number = Field { at: 4, size: 4, ..Field::default() };
    for (path, field, cause) in [
        (
            "pMore",
            Some(pointer),
            "the field pMore of NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS is a pointer",
        ),
        ("peerGpuId", Some(number.clone()), "may name a descriptor or a GPU"),
        ("eventFd", Some(number.clone()), "may name a descriptor or a GPU"),
        ("gpuId", Some(Field { at: 10, ..number }), "has changed its shape"),
        ("gpuId", None, "has no field gpuId"),
    ] {
        let mut table = table("590.48.01");
        let fields =
            &mut table.structs.get_mut("NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS").unwrap().fields;
        fields.remove(path);
        fields.extend(field.map(|field| (path.to_owned(), field)));
        let filter = filter_with(&table, everything());
        let withheld: Vec<_> = filter.abi().withheld().collect();
        assert!(matches!(withheld[..], [(NAME, why)] if why.contains(cause)), "{withheld:?}");
        let verdict = ask(&filter, "NV_ESC_RM_CONTROL", &[("cmd", &[0x21b])]);
        assert_eq!(verdict.denial(), Some(Denial::Withheld));
    }
}
