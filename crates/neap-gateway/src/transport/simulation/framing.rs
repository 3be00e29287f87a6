//! The close codes for a TCP frame that is refused.

use super::burst::{connected, round};
use super::node::SimulatedNode;

#[test]
fn a_long_frame_and_a_malformed_length_get_different_codes() {
    let node = SimulatedNode::new(0);
    for (last_byte, code) in [(0x07, 1009), (0x08, 3501)] {
        let mut client = [connected(&node)];
        client[0].receive([0xff, 0xff, 0xff, 0xff, last_byte]);
        let push = round(&mut client).pop().unwrap().push.unwrap();
        assert_eq!(push.disconnect.unwrap().code, code);
    }
}
