// The native half of Witness.java. It declares the little that it needs of jni.h, by the places in the JNI's table.
#include <unistd.h>

typedef void *(*function)(void *env, ...);
enum { GetObjectClass = 31, GetMethodID = 33, CallVoidMethod = 61, GetStaticMethodID = 113, CallStaticVoidMethod = 141 };
#define JNI(name, ...) (*env)[name](env, __VA_ARGS__)

void Java_Witness_witness(function **env, void *class)
{
	JNI(CallStaticVoidMethod, class, JNI(GetStaticMethodID, class, "note", "()V"));
	getppid();
}

void Java_Witness_through(function **env, void *class, void *callee)
{
	if (callee)
		JNI(CallVoidMethod, callee, JNI(GetMethodID, JNI(GetObjectClass, callee), "run", "()V"));
	else
		usleep(20000), getpgid(0);
}
