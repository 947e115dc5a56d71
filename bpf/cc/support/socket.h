#include "args.h"

KT_HELPER(46, u64, kt_get_socket_cookie, void *sock);

KT_INLINE u64 kt_socket_cookie(void *sock)
{
	return sock ? kt_get_socket_cookie(sock) : 0;
}
