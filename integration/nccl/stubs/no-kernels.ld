/* GPU code is nearly all of the archive, and is never read. This keeps it out of the file. */
SECTIONS { .gpu_code (NOLOAD) : { *(.nv_fatbin) *(__nv_relfatbin) } } INSERT AFTER .bss;
