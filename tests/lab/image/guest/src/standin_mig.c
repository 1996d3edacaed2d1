// SPDX-License-Identifier: GPL-2.0
// Stand-in MIG instances: the nvidia-caps devices and /proc files of NVIDIA's driver, with nothing behind them.
// Write "MINOR GI CI" to the parameter "create" to make an instance, and "MINOR GI" to "destroy" to remove one.
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#define CAPS "driver/nvidia/capabilities"
#define MINORS 8192
#define GPUS 4
#define GIS 15
#define CIS 8

static const struct file_operations device = { .owner = THIS_MODULE };
static struct proc_dir_entry *gi_dirs[GPUS][GIS];
static int major;

static int show_access(struct seq_file *out, void *unused)
{
	seq_printf(out, "DeviceFileMinor: %ld\nDeviceFileMode: 292\nDeviceFileModify: 1\n", (long)out->private);
	return 0;
}

static struct proc_dir_entry *make_cap(const char *path, long minor)
{
	struct proc_dir_entry *dir = proc_mkdir(path, NULL);

	if (dir)
		proc_create_single_data("access", 0444, dir, show_access, (void *)minor);
	return dir;
}

static int create(const char *text, const struct kernel_param *unused)
{
	unsigned int gpu, gi, ci;
	char path[80];
	long minor;

	if (sscanf(text, "%u %u %u", &gpu, &gi, &ci) != 3 || gpu >= GPUS || gi >= GIS || ci >= CIS)
		return -EINVAL;
	// Minors 0 to 2 are fabric-mgmt, config and monitor. Every possible instance follows, each GI before its CIs.
	minor = 3 + (gpu * GIS + gi) * (CIS + 1);
	snprintf(path, sizeof(path), CAPS "/gpu%u/mig/gi%u", gpu, gi);
	if (!gi_dirs[gpu][gi])
		gi_dirs[gpu][gi] = make_cap(path, minor);
	snprintf(path, sizeof(path), CAPS "/gpu%u/mig/gi%u/ci%u", gpu, gi, ci);
	return make_cap(path, minor + 1 + ci) ? 0 : -EEXIST;
}

static int destroy(const char *text, const struct kernel_param *unused)
{
	unsigned int gpu, gi;

	if (sscanf(text, "%u %u", &gpu, &gi) != 2 || gpu >= GPUS || gi >= GIS || !gi_dirs[gpu][gi])
		return -EINVAL;
	proc_remove(gi_dirs[gpu][gi]);
	gi_dirs[gpu][gi] = NULL;
	return 0;
}

module_param_call(create, create, NULL, NULL, 0200);
module_param_call(destroy, destroy, NULL, NULL, 0200);

static int __init load(void)
{
	char path[80];
	int gpu;

	major = __register_chrdev(0, 0, MINORS, "nvidia-caps", &device);
	if (major < 0)
		return major;
	proc_mkdir(CAPS, NULL);
	for (gpu = 0; gpu < GPUS; gpu++) {
		snprintf(path, sizeof(path), CAPS "/gpu%d", gpu);
		proc_mkdir("mig", proc_mkdir(path, NULL));
	}
	return 0;
}

static void __exit unload(void)
{
	remove_proc_subtree(CAPS, NULL);
	__unregister_chrdev(major, 0, MINORS, "nvidia-caps");
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Stand-in MIG instances for the gpu-sessiond lab");
MODULE_LICENSE("GPL");
