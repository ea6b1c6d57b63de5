use onesided::{Result, Window};

fn freed_before_the_epoch_ends(window: &Window<u64>) -> Result<()> {
    window.lock_all(|epoch| {
        let data = vec![1];
        epoch.put(&data, 0, 0)
    })
}

fn written_while_it_is_sent(window: &Window<u64>, mut data: Vec<u64>) -> Result<()> {
    window.lock_all(|epoch| {
        epoch.put(&data, 0, 0)?;
        data[0] = 2;
        Ok(())
    })
}

fn read_before_it_arrives(window: &Window<u64>, mut data: Vec<u64>) -> Result<u64> {
    window.lock_all(|epoch| {
        epoch.scope(|epoch| {
            epoch.get(&mut data, 0, 0)?;
            Ok(data[0])
        })
    })
}

fn used_behind_its_request(window: &Window<u64>, data: Vec<u64>) -> Result<u64> {
    window.lock_all(|epoch| {
        std::mem::forget(epoch.rget(data, 0, 0)?);
        Ok(data[0])
    })
}

fn epoch_kept_past_its_closure(window: &Window<u64>) -> Result<()> {
    let epoch = window.lock_all(|epoch| Ok(epoch))?;
    epoch.put(&[1], 0, 0)
}

fn main() {}
