package lameduck.dubbo;

import org.apache.dubbo.config.ApplicationConfig;
import org.apache.dubbo.config.ProtocolConfig;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.RegistryConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;
import org.apache.dubbo.rpc.RpcException;

/** A provider or a consumer of Dubbo's own protocol, without a registry. */
public final class DubboPeer {
    private static final int PAUSE_MILLIS = 50;
    private static final int TIMEOUT_MILLIS = 60_000;

    private DubboPeer() {
    }

    public static void main(String[] args) throws InterruptedException {
        ApplicationConfig application = new ApplicationConfig(args[0]);
        application.setQosEnable(false);
        DubboBootstrap dubbo = DubboBootstrap.getInstance().application(application);
        dubbo.registry(new RegistryConfig(RegistryConfig.NO_AVAILABLE));
        if ("provide".equals(args[0])) {
            provide(dubbo, Integer.parseInt(args[1]), System.getenv("RELEASE"));
        } else {
            consume(dubbo, args[1]);
        }
    }

    private static void provide(DubboBootstrap dubbo, int port, String release) {
        ServiceConfig<Releases> service = new ServiceConfig<>();
        service.setInterface(Releases.class);
        service.setRef(callId -> {
            System.out.println("ran " + callId);
            return release;
        });
        dubbo.protocol(new ProtocolConfig("dubbo", port)).service(service).start().await();
    }

    private static void consume(DubboBootstrap dubbo, String address) throws InterruptedException {
        ReferenceConfig<Releases> reference = new ReferenceConfig<>();
        reference.setInterface(Releases.class);
        reference.setUrl("dubbo://" + address);
        reference.setRetries(0);
        reference.setTimeout(TIMEOUT_MILLIS);
        dubbo.reference(reference).start();
        for (int call = 0; true; call++) {
            try {
                System.out.println("answered by " + reference.get().name("call-" + call));
            } catch (RpcException failure) {
                System.out.println("failed call-" + call + ": " + failure.getMessage());
            }
            Thread.sleep(PAUSE_MILLIS);
        }
    }
}
