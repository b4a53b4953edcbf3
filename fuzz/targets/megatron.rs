#![no_main]

use forebay_dataset::exercise;

forebay_fuzz::target!(exercise::megatron, exercise::megatron_seeds);
