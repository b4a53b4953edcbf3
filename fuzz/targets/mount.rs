#![no_main]

use forebay_volume::exercise;

forebay_fuzz::target!(exercise::mount, exercise::mount_seeds);
