// SPDX-License-Identifier: GPL-2.0
// A stand-in for NVIDIA's second module, which takes whichever major is free.
#include <linux/fs.h>
#include <linux/module.h>

static const struct file_operations device = { .owner = THIS_MODULE };
static int major;

static int __init load(void)
{
	major = __register_chrdev(0, 0, 2, "nvidia-uvm", &device);
	return min(major, 0);
}

static void __exit unload(void)
{
	__unregister_chrdev(major, 0, 2, "nvidia-uvm");
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Stand-in nvidia-uvm for the gpu-sessiond lab");
MODULE_LICENSE("GPL");
