// SPDX-License-Identifier: GPL-2.0
// Four stand-in GPUs: the device numbers and /proc files of NVIDIA's driver, with nothing behind them.
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#define GPU_MAJOR 195

// In bus order. As on real machines, the minors are in another order.
static int minors[] = { 2, 0, 3, 1 };
module_param_array(minors, int, NULL, 0444);

// While this is set, a read hangs as on a stuck GPU, and no signal ends it.
static bool stuck;
module_param(stuck, bool, 0644);

static ssize_t hang_while_stuck(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	while (READ_ONCE(stuck))
		msleep(100);
	return 0;
}

static int accept_mapping(struct file *file, struct vm_area_struct *area)
{
	return 0;
}

static const struct file_operations device = { .owner = THIS_MODULE, .read = hang_while_stuck, .mmap = accept_mapping };

static int show_information(struct seq_file *out, void *unused)
{
	long index = (long)out->private;

	seq_printf(out, "Model: \t\t Stand-in GPU\nIRQ:   \t\t 0\n");
	seq_printf(out, "GPU UUID: \t GPU-5ab5717e-0000-4000-8000-00000000000%ld\n", index);
	seq_printf(out, "Bus Type: \t PCIe\nBus Location: \t 0000:00:1%ld.0\n", index);
	seq_printf(out, "Device Minor: \t %d\nGPU Excluded:\t No\n", minors[index]);
	return 0;
}

static int __init load(void)
{
	char path[64];
	long index;
	int err = __register_chrdev(GPU_MAJOR, 0, 256, "nvidia", &device);

	if (err < 0)
		return err;
	proc_mkdir("driver/nvidia", NULL);
	proc_mkdir("driver/nvidia/gpus", NULL);
	for (index = 0; index < ARRAY_SIZE(minors); index++) {
		snprintf(path, sizeof(path), "driver/nvidia/gpus/0000:00:1%ld.0", index);
		proc_create_single_data("information", 0444, proc_mkdir(path, NULL), show_information,
					(void *)index);
	}
	return 0;
}

static void __exit unload(void)
{
	remove_proc_subtree("driver/nvidia", NULL);
	__unregister_chrdev(GPU_MAJOR, 0, 256, "nvidia");
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Stand-in GPUs for the gpu-sessiond lab");
MODULE_LICENSE("GPL");
