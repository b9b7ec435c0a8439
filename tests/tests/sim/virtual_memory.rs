//! Virtual memory and textures: their calls, what they leave behind, and other devices.

use cuda_safe::texture::{Sampling, Shape, Surface, Texture};
use cuda_safe::{Context, Result};
use cuda_sim::Config;
use cuda_tests::textures;

use crate::{on, one, tally};

#[test]
fn growing_makes_no_copy_and_no_wait() {
    on(Config::new(), |machine, s, _| {
        let mut buffer = s.context().growable::<u8>(1 << 40).unwrap();
        s.resize(&mut buffer, 1 << 20).and(s.fill(&mut buffer, 1)).unwrap();
        let mut calls = tally(machine, || s.resize(&mut buffer, 40 << 20).unwrap());
        calls.retain(|(name, _)| *name != "cuEventCreate");
        let mapping = ["cuMemCreate", "cuMemMap", "cuMemSetAccess"].map(|name| (name, 2));
        assert_eq!(
            calls,
            [&[("cuEventRecord", 1)], &mapping[..], &[("cuMemsetD8Async", 1)]].concat()
        );
    });
}

#[test]
fn a_launch_with_a_texture_is_one_call_and_drops_leave_nothing_behind() {
    on(Config::new(), |machine, s, _| {
        let work = || -> Result<()> {
            let (mut buffer, mut out) = (s.context().growable::<u32>(9)?, s.zeros(4)?);
            s.resize(&mut buffer, 9)?;
            let texture = Texture::linear(&buffer, Sampling::new())?;
            drop(buffer);
            let mut fetch = || unsafe { textures::fetch(s, one(), &texture, 0, &mut out) }.unwrap();
            fetch();
            assert_eq!(
                tally(machine, || (0..100).for_each(|_| fetch())),
                [("cuLaunchKernelEx", 100)]
            );
            Surface::new(&mut s.new_array::<u8>(Shape::cubemap(4).mipmapped())?).map(drop)
        };
        work().unwrap();
        let ours = ["reservation", "physical", "texture", "Array", "cuMemMap"];
        let left = machine.alive();
        assert!(!left.iter().any(|what| ours.iter().any(|word| what.contains(word))), "{left:?}");
    });
}

#[test]
fn another_devices_memory_can_be_mapped_only_with_peer_access_and_peers_do_not_reach_a_mapping() {
    for peers in [true, false] {
        on(Config::new().devices(2).peer_access(peers), |_, s, _| {
            let there = Context::primary(1).unwrap().new_stream().unwrap();
            let mut space = s.context().reserve::<i32>(1).unwrap();
            let foreign = space.map(&there, 0, s.context().new_physical(1).unwrap()).unwrap_err();
            assert!(foreign.to_string().contains("another context"));
            assert_eq!(space.map(s, 0, there.context().new_physical(1).unwrap()).is_ok(), peers);
            if !peers {
                space.map(s, 0, foreign.into_inner()).unwrap();
            }
            s.fill(&mut space, 4).unwrap();
            assert_eq!(there.download(&there.upload(&space).unwrap()).unwrap(), [4]);
            assert!(there.fill(&mut space, 5).unwrap_err().to_string().contains("another context"));
        });
    }
}
