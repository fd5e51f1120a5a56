//! A SCSI reservation binds NVMe hosts.

use bareib_nvme_layout::{IoOpcode, Range, Status};
use bareib_test_support::nvmeof::{NvmeSession, build_io};
use bareib_test_support::srp::{Buffer, SrpSession, WRITE, build_cdb};
use bareib_verbs::Wait;

use super::{RAM, SLOW, with_session};
use crate::storage::srp;

const RESERVE: [u8; 2] = [0x16, 0];
const RELEASE: [u8; 2] = [0x17, 0];

async fn execute_scsi(wait: Wait, session: &SrpSession, opcode: [u8; 2]) {
    let iu = session.build_command(SLOW, build_cdb(opcode, 0, 0), false, &Buffer::None);
    assert_eq!(session.execute(wait, &iu).await.outcome(), Ok(()));
}

/// Returns the results of a read, a write, a flush, a discard and a Write Zeroes on the first block of `lun`.
async fn execute_each_io(wait: Wait, session: &NvmeSession, lun: u8) -> [Result<u64, Status>; 5] {
    let (queue, build_command) = (&session.io, |opcode| build_io(opcode, lun, 0, 512));
    let discard = build_command(IoOpcode::DATASET_MANAGEMENT).with_deallocate_ranges(true);
    [
        queue.execute_data_out(wait, build_command(IoOpcode::READ), &[0; 512]).await,
        queue.execute_data_out(wait, build_command(IoOpcode::WRITE), &[2; 512]).await,
        queue.execute(wait, build_command(IoOpcode::FLUSH)).await,
        queue.execute_data_out(wait, discard, &Range::new().with_blocks(1).0).await,
        queue.execute(wait, build_command(IoOpcode::WRITE_ZEROES)).await,
    ]
}

#[test]
fn f31_a_scsi_reservation_blocks_nvme_io_until_release_or_nexus_loss() {
    with_session(async |wait, pair, appliance, session| {
        for ends_by_release in [true, false] {
            let holder = srp::session(wait, pair).await;
            execute_scsi(wait, &holder, RESERVE).await;
            holder.write(wait, SLOW, WRITE, 0, &[1; 512]).await.unwrap();
            appliance.slow.medium().log.clear();
            assert_eq!(execute_each_io(wait, session, SLOW).await, [Err(Status::RESERVATION_CONFLICT); 5]);
            assert_eq!(appliance.slow.medium().log.len(), 0);
            assert_eq!(holder.read(wait, SLOW, 0, 512).await.unwrap(), [1; 512]);
            assert_eq!(execute_each_io(wait, session, RAM).await, [Ok(0); 5]);
            if ends_by_release {
                execute_scsi(wait, &holder, RELEASE).await;
                assert_eq!(execute_each_io(wait, session, SLOW).await, [Ok(0); 5]);
            }
            drop(holder);
            appliance.assert_idle(wait, 2).await;
            assert_eq!(execute_each_io(wait, session, SLOW).await, [Ok(0); 5]);
        }
    });
}
